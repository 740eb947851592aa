# journeyman eval examples/evals/research_assistant.yaml \
#   --agent examples/research_assistant.py:research_assistant
# The pages are made up, so that a right answer cannot come from the model's own knowledge.
- description: Finds a fact
  input: How tall is the Varn Tower, in metres?
  tool_results: &tower
    web_search: "1. Varn Tower\nhttps://example.org/varn\nThe Varn Tower is 212 metres tall."
    fetch_url: "The Varn Tower is 212 metres tall, and has 53 floors.\nSource: https://example.org/varn"
  tools_called: [web_search]
  within: answer
  expected_elements: [212]

- description: Calculates from what it found
  input: How many metres tall would 37 Varn Towers be, one on top of the other?
  tool_results: *tower
  tool_order: [web_search, calculator]
  within: answer
  expected_elements: [7844]

- description: Plans first when asked to
  input: {question: "How tall is the Varn Tower, and how many floors has it?", plan: true}
  tool_results: *tower
  tool_order: [planner, researcher, writer]
  within: answer
  expected_elements: [212, 53]
