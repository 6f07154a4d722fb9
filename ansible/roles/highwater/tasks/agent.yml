---
- name: Make the user for tasks
  ansible.builtin.user:
    name: "{{ highwater_task_user }}"
    system: true
  when: highwater_create_task_user | bool

- name: Look for the node's token
  ansible.builtin.stat:
    path: "{{ highwater_token_file }}"
    get_checksum: false
    get_mime: false
    get_attributes: false
  register: highwater_token_found

# A token that has been revoked is not replaced unasked: that would let its node back in.
- name: Give the node a token of its own
  when:
    - not highwater_token_found.stat.exists or highwater_replace_token | bool
    - not ansible_check_mode
  block:
    # The prefix keeps a node from replacing the token of a person, or `admin`.
    - name: Create the token
      ansible.builtin.command:
        argv:
          - "{{ highwater_program }}"
          - tokens
          - create
          - node-{{ highwater_node_name }}
          - --role=agent
          - --node={{ highwater_node_name }}
          - --replace
      environment: "{{ highwater_as_admin }}"
      delegate_to: "{{ highwater_coordinator_host }}"
      register: highwater_new_token
      changed_when: true
      no_log: true

    - name: Install the token
      ansible.builtin.copy:
        content: "{{ highwater_new_token.stdout }}\n"
        dest: "{{ highwater_token_file }}"
        owner: root
        group: highwater-agent
        mode: "0640"
      diff: false
      no_log: true
  rescue:
    - name: Give the cause, which was hidden with the token
      ansible.builtin.fail:
        msg: "{{ highwater_new_token.stderr | default(ansible_failed_result.msg, true) }}"

- name: Run the agent
  ansible.builtin.import_tasks: service.yml

- name: Check the agent
  ansible.builtin.import_tasks: check.yml
  vars:
    highwater_check_url: "http://{{ (highwater_daemons.agent.tables.agent | combine).listen }}"
