---
- name: Check the inventory
  ansible.builtin.assert:
    that:
      - groups['highwater_coordinator'] | default([]) | length == 1
      - highwater_has_own_cert == (highwater_tls_key | length > 0)
      - highwater_has_own_cert or highwater_tls_ca | length == 0
    fail_msg: >-
      The group highwater_coordinator must have one host. highwater_tls_cert and highwater_tls_key go
      together, and highwater_tls_ca needs both.
    quiet: true

# It is renamed into place, so whatever runs the old file goes on.
- name: Install the program
  ansible.builtin.copy:
    src: "{{ highwater_binary }}"
    dest: "{{ highwater_program }}"
    owner: root
    group: root
    mode: "0755"
    validate: "%s --version"
  when: not highwater_is_packaged

- name: Install the program and the units from a package
  ansible.builtin.import_tasks: package.yml
  when: highwater_is_packaged

- name: Make the directory for settings
  ansible.builtin.file:
    path: "{{ highwater_etc }}"
    state: directory
    owner: root
    group: root
    mode: "0755"

- name: Make the daemons' users
  ansible.builtin.user:
    name: highwater-{{ item }}
    system: true
    home: /var/lib/highwater-{{ item }}
    create_home: false
    shell: /usr/sbin/nologin
  loop: "{{ ['coordinator'] * (highwater_is_coordinator | int) + ['agent'] * (highwater_is_agent | int) }}"

- name: Set up the coordinator
  ansible.builtin.import_tasks: coordinator.yml
  vars:
    highwater_daemon: coordinator
  when: highwater_is_coordinator

- name: Trust the coordinator from another host
  ansible.builtin.import_tasks: trust.yml
  when: not highwater_is_coordinator

- name: Set up the agent
  ansible.builtin.import_tasks: agent.yml
  vars:
    highwater_daemon: agent
  when: highwater_is_agent
