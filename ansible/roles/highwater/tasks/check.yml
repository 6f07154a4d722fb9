---
- name: Wait for health and readiness of the {{ highwater_daemon }}
  ansible.builtin.uri:
    url: "{{ highwater_check_url }}/{{ item }}"
    ca_path: "{{ highwater_trust.ca_file | default(omit) }}"
    use_proxy: false
  loop: [health, ready]
  register: highwater_answer
  until: highwater_answer is succeeded
  retries: "{{ highwater_wait_seconds | int // 3 }}"
  delay: 3
