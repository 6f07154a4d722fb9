---
- name: Write the settings of the {{ highwater_daemon }}
  ansible.builtin.template:
    src: settings.toml.j2
    dest: "{{ highwater_etc }}/{{ highwater_daemon }}.toml"
    owner: root
    group: root
    mode: "0644"
    validate: >-
      env HIGHWATER_CONFIG=%s {{ highwater_program }} {{ highwater_daemon }} --check
      --state-dir /var/lib/highwater-{{ highwater_daemon }}

- name: Install the unit of the {{ highwater_daemon }}
  ansible.builtin.copy:
    src: highwater-{{ highwater_daemon }}.service
    dest: /etc/systemd/system/highwater-{{ highwater_daemon }}.service
    owner: root
    group: root
    mode: "0644"
  register: highwater_unit
  when: not highwater_is_packaged

# Only a restart applies all of a unit. That of a coordinator disturbs no task, but that of an agent ends them.
- name: Enable and start the {{ highwater_daemon }}
  ansible.builtin.systemd_service:
    name: highwater-{{ highwater_daemon }}.service
    enabled: true
    state: "{{ 'restarted' if highwater_unit_has_changed and highwater_daemon == 'coordinator' else 'started' }}"
    daemon_reload: "{{ highwater_unit_has_changed }}"
  register: highwater_service

- name: Tell of a unit that waits for a restart
  ansible.builtin.debug:
    msg: The agent's unit has changed. Restart highwater-agent when the node has no tasks.
  when: highwater_unit_has_changed and highwater_service is not changed

- name: Have the installed program and settings taken up by the {{ highwater_daemon }}
  ansible.builtin.script:
    cmd: >-
      reload-if-stale.sh highwater-{{ highwater_daemon }}.service {{ highwater_wait_seconds | int }}
      {{ highwater_program }}
      /var/lib/highwater-{{ highwater_daemon }}/{{ highwater_daemons[highwater_daemon].writes }}
      {{ highwater_etc }}/{{ highwater_daemon }}.toml {{ highwater_daemons[highwater_daemon].reads | join(' ') }}
    executable: bash
  register: highwater_reload
  changed_when: "'reloaded' in highwater_reload.stdout_lines | default([])"
