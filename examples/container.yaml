# A task in a root of its own, still measured and capped. It needs bubblewrap.
#
#   highwater run examples/container.yaml
#
# For Apptainer, name an image in place of the folder: `container: tools.sif`. The files go to container.out/.
tasks:
  # The smallest of roots: two programs, and the libraries that they need.
  build:
    run: |
      mkdir -p container.out/root/{bin,etc}
      for program in /bin/bash /bin/ls; do
        cp "$program" container.out/root/bin/
        ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --target-directory container.out/root
      done
      echo "a very small system" >container.out/root/etc/issue
    outputs: [container.out/root/]

  look:
    after: build
    container: container.out/root/
    run: '{ echo "This is $(</etc/issue), with:"; ls /bin; } >"${outputs[0]}"'
    env: { PATH: /bin }
    outputs: [container.out/seen.txt]
