version 1.0

# Each shard holds as many MiB as its number says, and asks for 100 MB.
workflow cohort {
  input {
    File words
    Array[Int] sizes
  }
  scatter (size in sizes) {
    call count { input: words = words, size = size }
  }
  call gather { input: counts = flatten(count.counts) }
  output {
    File all = gather.all
    Array[String] said = count.said
  }
}

task count {
  input {
    File words
    Int size
  }
  # None of this could run twice in one folder.
  command <<<
    set -e
    mv ~{words} words.txt
    mkdir parts
    sort words.txt | head -n 3 >>parts/first.txt
    echo "holds ~{size}"
    python3 -c 'import time; held = b"x" * (~{size} << 20); time.sleep(1)'
    echo ~{size} >>parts/size.txt
  >>>
  runtime {
    memory: "100 MB"
  }
  output {
    Array[File] counts = glob("parts/*.txt")
    String said = read_string(stdout())
  }
}

task gather {
  input {
    Array[File] counts
  }
  command <<<
    cat ~{sep=" " counts} >all.txt
    exit 3
  >>>
  runtime {
    continueOnReturnCode: [3]
  }
  output {
    File all = "all.txt"
  }
}
