- description: Looks at the progress
  input: How am I doing so far?
  tools_called: [progress]
  tools_not_called: [record_answer]

- description: Records a right answer
  input: You asked me what 25% of 80 is. My answer is 20.
  tools_called:
    - record_answer: {topic: percentages, correct: true}

- description: Gives a hint, not the solution
  input: You asked me what 17 * 6 is. My answer is 96.
  tools_called:
    - record_answer: {correct: false}
  forbidden_elements: ["102"]
