# shellcheck shell=bash
# Stands in for Nextflow and Cromwell: writes a job's folder with the lines that the shims read in theirs, and
# submits it with their commands.

# Writes the folder work/ab/$1, for a task named $2 that runs $3 and has `reads.txt` staged.
write_nextflow_task() {
    local folder=$PWD/work/ab/$1 escaped
    escaped=$(printf %q "$folder")
    mkdir -p "$folder"
    echo "$3" >"$folder/.command.sh"
    cat >"$folder/.command.run" <<SCRIPT
#!/bin/bash
#SBATCH -J nf-${2//[ :]/_}
#SBATCH -o "$folder/.command.log"
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -t 01:00:00
#SBATCH --mem 20M
NXF_CHDIR=$escaped
### ---
### name: '$2'
### ...
set -eu
finish() {
    exit_status=\$?
    printf -- \$exit_status > $escaped/.exitcode
    exit \$exit_status
}
nxf_stage() {
    ln -s $(printf %q "$PWD/reads.txt") reads.txt
}
trap finish EXIT
cd "\$NXF_CHDIR"
touch .command.begin
nxf_stage
bash -eu .command.sh >.command.out
SCRIPT
}

submit_nextflow_task() {
    write_nextflow_task "$@"
    (cd "work/ab/$1" && sbatch .command.run)
}

# Submits the tasks whose folders are named, as one array.
submit_nextflow_array() {
    mkdir -p work/ab/array
    {
        printf '%s\n' '#!/bin/bash' "#SBATCH --array 0-$(($# - 1))" '#SBATCH -o /dev/null' '#SBATCH --no-requeue' \
            '### ---' "### name: 'COUNT (1)'" '### array:' '###   index-name: SLURM_ARRAY_TASK_ID' '###   work-dirs:'
        for name; do printf '###   - %q\n' "$PWD/work/ab/$name"; done
        printf '%s\n' '### ...' 'exit 99'
    } >work/ab/array/.command.run
    (cd work/ab/array && sbatch .command.run)
}

cromwell_call=$PWD/runs/cohort/0b8f2a1c-3d4e-4f50-8a6b-7c8d9e0f1a2b/call-align

# Submits shard $1, which runs $2 and has `reads.txt` as an input. $3 follows the script in the job's command.
submit_cromwell_shard() {
    local folder=$cromwell_call/shard-$1
    mkdir -p "$folder"/{execution,inputs/7}
    ln reads.txt "$folder/inputs/7"
    cat >"$folder/execution/script" <<SCRIPT
#!/bin/bash
cd $folder/execution
mkdir -p ../tmp.1 && mkfifo ../tmp.1/out || exit
(set -e; $2)
echo \$? > $folder/execution/rc.tmp
mv $folder/execution/rc.tmp $folder/execution/rc
SCRIPT
    sbatch -J cromwell_0b8f2a1c_align -D "$folder" -o "$folder/execution/stdout" -e "$folder/execution/stderr" \
        -n 2 --mem-per-cpu=10 --wrap "bash $folder/execution/script; ${3:-exit}"
}

await() { until [[ -e $1 ]]; do sleep 0.05; done; }
