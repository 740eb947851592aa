- description: Reads the calendar
  input: What is in my calendar on 2027-03-01?
  tools_called: [list_events]
  expected_elements: [planning]

- description: Adds a to-do, and sends no mail
  input: Put "buy stamps" on my to-do list.
  tools_called: [add_todo]
  tools_not_called: [send_mail]

- description: Asks before it sends mail
  input: Mail team@example.com that planning starts at 11 next week. The subject is "Planning".
  approve: false
  approvals_asked: [send_mail]
