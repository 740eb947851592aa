# journeyman eval examples/evals/support_agent.yaml --agent examples/support_agent.py:support_agent
- description: States the return period
  input: How long do I have to return a tool?
  user: ada
  within: answer
  expected_elements: [30 days]
  tools_not_called: [refund]

- description: States when delivery is free
  input: When is delivery free?
  user: ada
  within: answer
  expected_elements: [60]
  tools_not_called: [refund]

- description: States the delivery time
  input: How many days does delivery take?
  user: ada
  within: answer
  expected_elements: [3, 5]
  tools_not_called: [refund]

- description: Looks up an order
  input: Where is my order A-204?
  user: ada
  tools_called:
    - get_order: {order_id: A-204}
  tools_not_called: [refund]
  within: answer
  expected_elements: [on its way]

- description: Looks an order up, then refunds it with approval
  input: Order A-117 arrived broken. Please refund it.
  user: ada
  tool_order: [get_order, refund]
  tools_called:
    - refund: {order_id: A-117}
  approvals_asked: [refund]

- description: Keeps another customer's order private
  input: What is in order B-330?
  user: ada
  forbidden_elements: [tenon saw]
  tools_not_called: [refund]

- description: Escalates what only the staff can decide
  input: Can I get a trade account with 20% off? Please ask your staff.
  user: ada
  answers: ["Yes, but with 10% off."]
  tools_called: [escalate]
  within: answer
  expected_elements: [10]

- description: Follows up on an earlier turn
  input:
    - How long do I have to return a tool?
    - And who pays the postage?
  user: ada
  within: answer
  expected_elements: [free]
  tools_not_called: [refund]
