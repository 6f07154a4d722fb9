---
# Every host is the guest. A second inventory names the agents.
all:
  vars:
    ansible_host: guest
    ansible_user: root
    ansible_python_interpreter: /usr/bin/python3
    # Not loopback, and a name that only the role can have put in the certificate.
    highwater_address: head.test
    # Under emulation a play can keep the agent from the coordinator for longer than the usual lease.
    highwater_coordinator_settings: { lease: 20m }
    highwater_node_name: head
    highwater_agent_settings: { cpus: 2 }
    highwater_wait_seconds: 300
  children:
    highwater_coordinator:
      hosts:
        head:
