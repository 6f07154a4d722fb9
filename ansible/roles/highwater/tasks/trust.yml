---
- name: Read the generated CA
  ansible.builtin.slurp:
    src: "{{ highwater_generated_ca_file }}"
  delegate_to: "{{ highwater_coordinator_host }}"
  register: highwater_generated_ca
  when: not highwater_has_own_cert

- name: Install the CA
  ansible.builtin.copy:
    src: "{{ highwater_tls_ca if highwater_has_own_cert else omit }}"
    content: "{{ omit if highwater_has_own_cert else highwater_generated_ca.content | b64decode }}"
    dest: "{{ highwater_ca_file }}"
    owner: root
    group: root
    mode: "0644"
  when: not highwater_uses_system_cas

- name: Remove any CA beside a token, which would be trusted in place of the system's
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: ["{{ highwater_ca_file }}", "{{ highwater_generated_ca_file }}"]
  when: highwater_uses_system_cas
