# journeyman eval examples/evals/trip_planner.yaml --agent examples/trip_planner.py:trip_planner
- description: Stays indoors on the wet day
  input: {place: Lisbon, days: 2, budget: 100, likes: tiles and seafood}
  tool_results: &lisbon
    forecast: |
      Lisbon, Portugal
      Mon 2027-01-04: clear, 9°C to 16°C, 5% chance of precipitation
      Tue 2027-01-05: rain, 10°C to 14°C, 90% chance of precipitation
  fields:
    days.0.date: 2027-01-04
    days.1.activities.0.outdoors: false

- description: Follows the traveller's tastes
  input: {place: Lisbon, days: 2, budget: 200, likes: music}
  tool_results: *lisbon
  rubric: At least one activity is about music.

- description: Names a forecast that it cannot use
  input: {place: Lisbon, days: 3, budget: 100, likes: walking}
  tool_results: *lisbon
  expected_error: covers 2 days
  tools_not_called: [planner]
