---
highwater_is_packaged: "{{ highwater_package | length > 0 }}"
highwater_package_copy: /var/cache/highwater/highwater.deb
highwater_unit_has_changed: >-
  {{ highwater_unit is changed
     or 'highwater-%s.service' % highwater_daemon in highwater_install.stdout_lines | default([]) }}

# The units fix these paths.
highwater_program: "{{ '/usr/bin' if highwater_is_packaged else '/usr/local/bin' }}/highwater"
highwater_etc: /etc/highwater

highwater_coordinator_host: "{{ groups['highwater_coordinator'] | first }}"
highwater_is_coordinator: "{{ inventory_hostname == highwater_coordinator_host }}"
highwater_is_agent: "{{ 'highwater_agents' in group_names }}"
highwater_url_host: "{{ '[%s]' % highwater_address if ':' in highwater_address else highwater_address }}"
highwater_url: "https://{{ highwater_url_host }}:{{ highwater_port }}"

highwater_has_own_cert: "{{ highwater_tls_cert | length > 0 }}"
highwater_uses_system_cas: "{{ highwater_has_own_cert and highwater_tls_ca | length == 0 }}"
highwater_ca_file: "{{ highwater_etc }}/ca.crt"
highwater_generated_ca_file: /var/lib/highwater-coordinator/ca.crt
highwater_token_file: "{{ highwater_etc }}/agent.token"
highwater_trust: "{{ {} if highwater_uses_system_cas else {'ca_file': highwater_ca_file} }}"
highwater_as_admin:
  HIGHWATER_CONFIG: "{{ highwater_etc }}/coordinator.toml"

highwater_own_cert:
  tls_cert: "{{ highwater_etc }}/coordinator.crt"
  tls_key: "{{ highwater_etc }}/coordinator.key"
highwater_generated_cert:
  tls_name: ["{{ highwater_address }}"]

# For each daemon: the tables of its settings, each as layers of which the last wins; the other files that
# it reads when it starts; and a file that it writes then.
highwater_daemons:
  coordinator:
    tables:
      coordinator:
        - listen: "{{ '[::]' if ':' in highwater_address else '0.0.0.0' }}:{{ highwater_port }}"
        - "{{ highwater_own_cert if highwater_has_own_cert else highwater_generated_cert }}"
        - "{{ highwater_coordinator_settings }}"
      client:
        - coordinator: "{{ highwater_url }}"
          token_file: "{{ highwater_admin_token_file }}"
        - "{{ highwater_trust }}"
    reads: "{{ highwater_own_cert.values() | list }}"
    writes: server.json
  agent:
    tables:
      agent:
        - coordinator: "{{ highwater_url }}"
          token_file: "{{ highwater_token_file }}"
          name: "{{ highwater_node_name }}"
          run_as: "{{ highwater_task_user }}"
          listen: 127.0.0.1:7421
          enforcement: cgroup
        - "{{ highwater_trust }}"
        - "{{ highwater_agent_settings }}"
    reads: ["{{ highwater_token_file }}", "{{ highwater_ca_file }}"]
    writes: agent.json
