---
- name: Make the directory for the package
  ansible.builtin.file:
    path: "{{ highwater_package_copy | dirname }}"
    state: directory
    owner: root
    group: root
    mode: "0755"

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ highwater_package }}"
    dest: "{{ highwater_package_copy }}"
    owner: root
    group: root
    mode: "0644"

- name: Install the package
  ansible.builtin.script:
    cmd: install-package.sh {{ highwater_package_copy }}
    executable: bash
  register: highwater_install
  changed_when: "'installed' in highwater_install.stdout_lines | default([])"
