---
galaxy_info:
  author: The Highwater project
  description: Installs and upgrades Highwater's coordinator and agents under systemd
  license: MIT
  min_ansible_version: "2.15"
  standalone: false
dependencies: []
