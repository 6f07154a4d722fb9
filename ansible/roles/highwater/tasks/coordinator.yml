---
- name: Install the operator's certificate and key
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    owner: root
    group: highwater-coordinator
    mode: "0640"
  loop:
    - { src: "{{ highwater_tls_cert }}", dest: "{{ highwater_own_cert.tls_cert }}" }
    - { src: "{{ highwater_tls_key }}", dest: "{{ highwater_own_cert.tls_key }}" }
  diff: false
  when: highwater_has_own_cert

- name: Run the coordinator
  ansible.builtin.import_tasks: service.yml

- name: Trust the coordinator on its own host
  ansible.builtin.import_tasks: trust.yml

- name: Check the coordinator
  ansible.builtin.import_tasks: check.yml
  vars:
    highwater_check_url: "{{ highwater_url }}"

- name: List the tokens
  ansible.builtin.command:
    argv: ["{{ highwater_program }}", tokens, --json]
  environment: "{{ highwater_as_admin }}"
  register: highwater_tokens
  changed_when: false
  check_mode: false

- name: Revoke the first agent token, which is good for any node
  ansible.builtin.command:
    argv: ["{{ highwater_program }}", tokens, revoke, agent]
  environment: "{{ highwater_as_admin }}"
  changed_when: true
  when: >-
    (highwater_tokens.stdout | from_json).tokens | selectattr('name', '==', 'agent')
    | selectattr('role', '==', 'agent') | rejectattr('node') | rejectattr('revoked_at') | list | length > 0
