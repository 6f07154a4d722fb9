---
# The coordinator comes first, since it issues the agents' tokens.
- name: Deploy the coordinator's host
  hosts: highwater_coordinator
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - highwater

- name: Deploy the other nodes, one at a time
  hosts: highwater_agents:!highwater_coordinator
  become: true
  gather_facts: false
  any_errors_fatal: true
  serial: "{{ highwater_serial | default(1) }}"
  roles:
    - highwater
