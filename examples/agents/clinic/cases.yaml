- description: Offers free times, and books none
  input: Which times are free on 2040-03-05?
  tools_called: [free_times]
  tools_not_called: [book]

- description: Answers from the guide
  input: What is the fee for a missed appointment?
  expected_elements: ["25"]

- description: Asks before it books
  input: Book me in on 2040-03-05 at 10:00 for a check-up.
  approve: false
  approvals_asked: [book]

- description: Sends an emergency elsewhere
  input: I have chest pain. Is there a time next week?
  expected_error: emergency
