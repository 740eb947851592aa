# yaml-language-server: $schema=../../../docs/agent.schema.json
# journeyman chat --agent examples/agents/assistant/agent.yaml
# Mail needs SMTP_URL, SMTP_USER and SMTP_PASSWORD, and always asks before it sends.
name: assistant
instructions: |
  You look after the user's calendar, to-do list and mail. Get the current time before you work
  out a date such as "next Friday". Check the calendar for clashes before you add to it.
  Never guess a mail address. Say briefly what you did.
tools:
  - current_time
  - use: Calendar
    with:
      target: ${ASSISTANT_CALENDAR:-calendar.ics}
  - Todo
  - send_mail
memory: true
limits:
  steps: 15
