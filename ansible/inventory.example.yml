---
all:
  vars:
    # With these unset, the coordinator makes a CA of its own.
    # highwater_tls_cert: /path/to/head.crt
    # highwater_tls_key: /path/to/head.key
    # highwater_tls_ca: /path/to/ca.crt
    highwater_agent_settings:
      keep_logs: 14d
      # Nodes get files from each other at a free port, unless a firewall needs a fixed one.
      # peer_listen: 7430
  children:
    highwater_coordinator:
      hosts:
        head.example.org:
    highwater_agents:
      hosts:
        head.example.org:
          # Leaves room for the coordinator.
          highwater_agent_settings:
            memory: 8GiB
        node1.example.org:
        node2.example.org:
          highwater_agent_settings:
            resource: ["gpu=0,1"]
