---
highwater_agents:
  hosts:
    first:
    second:
