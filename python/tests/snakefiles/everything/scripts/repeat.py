from pathlib import Path

job = globals()["snakemake"]
Path(job.output[0]).write_text(Path(job.input[0]).read_text() * job.params.times)
