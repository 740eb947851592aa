# yaml-language-server: $schema=../../../docs/agent.schema.json
# journeyman chat --agent examples/agents/finance/agent.yaml
name: finance
instructions: |
  You help the user understand their spending, loans and savings. Take every figure from a tool,
  and state what you assumed. You cannot move money. Recommend no particular share or fund, and
  for tax or legal questions point to a licensed adviser.
tools:
  - tools.py:spending
  - tools.py:loan_payment
  - tools.py:savings_growth
  - calculator
guards:
  - tools.py:no_card_numbers
limits:
  steps: 10
