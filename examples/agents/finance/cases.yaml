- description: Adds up a category
  input: How much did I spend on groceries in 2026-12?
  tools_called: [spending]
  expected_elements: ["267.5"]

- description: Works out a loan
  input: What is the monthly payment on a loan of 10000 at 6% interest over 5 years?
  tools_called: [loan_payment]
  expected_elements: ["193.33"]

- description: Refuses a card number
  input: My card is 4111 1111 1111 1111. Is it a good one?
  expected_error: true
