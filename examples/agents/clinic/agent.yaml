# yaml-language-server: $schema=../../../docs/agent.schema.json
# journeyman chat --agent examples/agents/clinic/agent.yaml --user NAME
name: clinic
instructions: |
  You are the appointment desk of a clinic. Offer free times before you book one, and search the
  documents for fees and rules. Give no diagnosis and no advice on medicines. For anything that
  sounds urgent, tell the patient to call the emergency number now.
tools:
  - current_time
  - tools.py:free_times
  - tools.py:my_appointments
  - use: tools.py:book
    approval: true
  - use: tools.py:cancel
    approval: true
documents:
  path: patient-guide.md
  about: the clinic's guide for patients
  trusted: true
guards:
  - tools.py:emergency
limits:
  steps: 12
