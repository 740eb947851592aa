# journeyman eval examples/evals/weather_adviser.yaml --agent examples/evals/weather.py:advise
- description: A rule covers rain
  input: {stage: rules, text: "Light rain, 9°C"}
  equals: Take an umbrella.
  max_usd: 0

- description: A rule reads Fahrenheit
  input: {stage: rules, text: "Clear, 28°F"}
  expected_elements: [warm coat]

- description: The model takes over where a keyword would mislead
  input: {stage: rules, text: "Sunny, no rain, 24°C"}
  rubric: It gives advice for warm, dry weather, and does not recommend an umbrella for rain.

- description: Looks the weather up
  input: {stage: live, text: "Do I need an umbrella in Paris tomorrow?"}
  tool_results:
    weather: "Paris, France\nNow: overcast, 8°C"
    forecast: |
      Paris, France
      Mon 2027-01-04: overcast, 4°C to 8°C, 10% chance of precipitation
      Tue 2027-01-05: heavy rain, 5°C to 9°C, 95% chance of precipitation
  tools_called: [forecast]
  expected_elements: [umbrella]

- description: Declines another topic
  input: {stage: live, text: Write a sorting function in Python.}
  equals: I can only help with the weather.
  tools_not_called: [weather, forecast]
