---
# docs/deployment.md explains each of these.
highwater_binary: "{{ role_path }}/../../../target/release/highwater"
highwater_package: ""

highwater_address: "{{ highwater_coordinator_host }}"
highwater_port: 7420
highwater_coordinator_settings: {}
highwater_admin_token_file: /var/lib/highwater-coordinator/admin.token

highwater_tls_cert: ""
highwater_tls_key: ""
highwater_tls_ca: ""

highwater_node_name: "{{ inventory_hostname }}"
highwater_agent_settings: {}
highwater_task_user: highwater-task
highwater_create_task_user: true
highwater_replace_token: false

highwater_wait_seconds: 120
