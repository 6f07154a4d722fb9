# shellcheck shell=bash disable=SC2016,SC2034
# The commands that compare.sh runs under Slurm and under the shims.
#
# Slurm numbers an array's elements as they start, and the shims at once. So no case shows the id of a job that was
# submitted while an array had elements that had not started.

cases=(
    directives
    wrong_options
    scripts_and_their_arguments
    variables
    exports
    output_files
    exit_statuses
    dependencies
    array_dependencies
    held_jobs
    listings
    cancelling
    accounting
    steps_and_nested_jobs
    time_limits
)

# Submits a script as a held job, and shows what was read from it.
read_from() {
    local id
    printf '%b' "$1" >s.sh
    echo "script $1 ${*:2}"
    id=$(sbatch --parsable --hold "${@:2}" s.sh 2>&1) || { echo "$id [status $?]" && return; }
    squeue --noheader --jobs "$id" --format '[%j] [%k] %C %m %l %K'
    scancel "$id"
}

directives() {
    local line value
    for line in '-J "a b" # c' '-J a#b' '-J a\\#b' '-J a\\ b' "-J \"a#b\"x'y z'" '-J "a\\"b"' '-J "ab' '-J a b' \
        '-J\n#SBATCH x' '--job-name = x' '--job=x --cpus-per-t 2' '--mem-per-cpu=1G' '--nope' '-J "" -c 2' \
        '-J a\n #SBATCH -J b\n##SBATCH -J c\n\n  # d\n#SBATCH--comment=e\ntrue\n#SBATCH -J f' \
        '-n 2 -c 3' '--ntasks-per-node=3 -N 1' '--array=1,3-5%2' '--array 0-30:3'; do
        read_from "#!/bin/sh\n#SBATCH --mem=50\n#SBATCH $line\ntrue\n"
    done
    SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=7 read_from '#!/bin/sh\n#SBATCH -J s -t 5 -c 2 --mem 9\n' -t 9
    for value in 1500K 1g 1GB 1536 1.5G 1GiB; do read_from '#!/bin/sh\n' --mem="$value"; done
    for value in 1 1:30 0:59:1 1-0 1-2:3 0-0:10:10 0 infinite 1h; do read_from '#!/bin/sh\n' --mem=1 -t "$value"; done
    for line in '#!/bin/sh\r\n' 'true\n' '' ' \n' '#!/bin/sh\n\0'; do read_from "$line"; done
}

wrong_options() {
    local option
    for option in -c0 -cx -z --array=x --array=3-1 --dependency=before:1 --dependency=afterok: --open-mode=x \
        --signal=NOPE --parsable=1; do
        show sbatch "$option" --wrap true
    done
    show sbatch missing.sh
    show sbatch --wrap true s.sh
    show sbatch -J
    show sbatch --mem
    for option in -j99999 -jx --nope -unope; do show squeue "$option"; done
    show squeue -j 99998,99999
    for option in -j99999 -jx -onope; do show sacct "$option"; done
    for option in 99999 x -unope -tnope -sNOPE; do show scancel "$option"; done
    show scancel
    show scancel -v 99999
    show scontrol show job 99999
}

scripts_and_their_arguments() {
    printf '#!/bin/bash -e\nprintf "[%%s]" "$@" "$-" "${0##*/}" "$PWD" "$(umask)" "$(cat)"\n' >s.sh
    show sbatch s.sh 'a b' '' -x --wait
    (umask 027 && show sbatch --quiet <s.sh)
    mkdir sub && echo input >sub/in
    show sbatch --parsable --chdir sub --input in s.sh
    # The job runs the script as it was at submission.
    show sbatch --begin now+2 s.sh
    printf '#!/usr/bin/env python3\nimport sys\nprint(sys.argv[1:])\n' >s.sh
    show sbatch s.sh -- one
    # shellcheck disable=SC2317
    greet() { echo "a function"; }
    export -f greet
    show sbatch <<<$'#!/bin/bash\ngreet'
    show sbatch --wrap 'cat $0'
}

variables() {
    local listing='env | grep -E "^(SLURM|ENVIRONMENT|CUDA)" | sort |
        grep -vE "^SLURM_(TASK_PID|PRIO|TOPOLOGY|WORKING|NODE_ALIASES|JOB_START|JOB_END)"'
    show sbatch --wait --mem 1G --wrap "$listing"
    show sbatch --wait -a 1-9:4%1 -n 2 -c 2 --mem-per-cpu 10 -A lab -p other -J name --wrap "$listing"
    show sbatch --wait --ntasks-per-node 2 --mem 10 --gres gpu:2 --wrap "$listing"
}

exports() {
    local list
    export A=1 B='two words'
    for list in ALL NONE A A=2,C=3 "ALL,A=2,C='x,y'"; do
        sbatch --quiet --wait --export="$list" --wrap 'echo "$A|$B|$C|$SLURM_EXPORT_ENV"'
    done
    mkdir kept
    TMPDIR=$PWD/kept sbatch --quiet --wrap 'touch $TMPDIR/file'
}

output_files() {
    local both='echo out; echo err >&2; echo again'
    echo old | tee truncated >appended
    sbatch --quiet -o truncated --wrap "$both"
    sbatch --quiet -o appended --open-mode=append --wrap "$both"
    sbatch --quiet -e only.err --wrap "$both"
    sbatch --quiet -o none --wrap "$both"
    sbatch --quiet -J name -o 'o_%A_%a_%J_%j_%n_%s_%t_%u_%x_%%_%5j_%z_%' -e 'e\_%j' --wrap "$both"
    sbatch --quiet -o own --wrap 'echo one; echo two >>own; echo three'
    sbatch --quiet --wait -a 3,4 -o '%A_%3a_%j' --wrap "$both"
    sbatch --quiet --wait -a 0-1 --wrap "$both"
    sbatch --quiet -a 1-3%1 -o shared --open-mode=append --wrap 'echo $SLURM_ARRAY_TASK_ID'
}

exit_statuses() {
    local script
    for script in true 'exit 3' 'kill -9 $$' 'exit $((SLURM_ARRAY_TASK_ID % 3))'; do
        show sbatch --wait -J status -o none --wrap "$script"
    done
    show sbatch --wait -J status -o missing/out --wrap true
    show sbatch --wait -J status -o none -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'
    eventually prints "COMPLETED FAILED FAILED COMPLETED FAILED FAILED FAILED COMPLETED" sacct -nX --name status -o state
    await_all
    show sacct --name status
}

dependencies() {
    local good bad kind
    export SBATCH_OUTPUT=/dev/null
    good=$(sbatch --parsable -J first --wrap 'until [ -e go ]; do sleep 0.1; done; echo good >good')
    bad=$(sbatch --parsable --wrap 'until [ -e go ]; do sleep 0.1; done; echo bad >bad; false')
    for kind in afterok afterany afternotok; do
        sbatch --quiet -d "$kind:$good" --wrap "cat good >$kind-good"
        sbatch --quiet -d "$kind:$bad" --wrap "cat bad >$kind-bad"
    done
    sbatch --quiet -d "afterok:$good:$bad" --wrap 'touch both'
    sbatch --quiet -d "afterok:$good,afternotok:$bad" --wrap 'cat good bad >mixed'
    sbatch --quiet -d "afterok:$bad?afterok:$good" --wrap 'cat good >either'
    sbatch --quiet -J first -d singleton --wrap 'cat good >singleton'
    await_states "R R" -j "$good,$bad"
    show squeue --format '%i %t %r'
    sbatch --quiet -d "after:$good:$bad" --wrap 'touch go'
    await_all
    sbatch --quiet --wait -d "afterok:$good" --wrap 'touch late'
    show sacct -X -j "$good,$bad,$((bad + 2))" -o jobid,state,exitcode
}

array_dependencies() {
    local array
    export SBATCH_OUTPUT=/dev/null
    array=$(sbatch --parsable -a 1-3 --wrap 'sleep 1; echo $SLURM_ARRAY_TASK_ID >a$SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID != 2 ]')
    sbatch --quiet -d "afterok:$array" --wrap 'touch all-succeeded'
    sbatch --quiet -d "afterany:$array" --wrap 'cat a1 a2 a3 >all-ended'
    sbatch --quiet -d "afternotok:$array" --wrap 'cat a1 a2 a3 >one-failed'
    sbatch --quiet -d "afterok:${array}_1:${array}_3" --wrap 'cat a1 a3 >elements'
    sbatch --quiet -d "aftercorr:$array" -a 1,3 --wrap 'cat a$SLURM_ARRAY_TASK_ID >pair$SLURM_ARRAY_TASK_ID'
}

held_jobs() {
    local held
    held=$(sbatch --parsable --hold --wrap 'echo released')
    sbatch --quiet --begin 2099-01-02T03:04 -J later --wrap true
    sbatch --quiet -d "afterok:$held" --wrap 'echo follows'
    await_states "PD PD PD"
    eventually prints "JobHeldUser BeginTime Dependency" squeue --noheader --sort i --format %r
    show squeue --sort i --format '%i %T %r %E'
    show scontrol release "$held"
    show scancel --name later
}

# Leaves five jobs and an array in as many states as there are, and sets `first` to the first job's id.
fill_queue() {
    export SBATCH_OUTPUT=/dev/null
    first=$(sbatch --parsable --wait -J "$1-done" --mem 100 --wrap true)
    sbatch --quiet --wait -J "$1-failing-long-name" --mem 1G -t 5 -A lab --wrap 'exit 3'
    sbatch --quiet -J "$1-run" -c 2 --mem-per-cpu 300 -t 1-0 --wrap 'sleep 100'
    await_states R
    sbatch --quiet -J "$1-wait" --mem 10 -t 30 -p other -d "afterok:$((first + 2))" --wrap true
    sbatch --quiet -J "$1-array" --mem 10 -t 90 -a 1-6%2 --wrap 'sleep 100'
    await_states "PD PD PD PD R R R PD" --sort P,t
    eventually prints JobArrayTaskLimit squeue --noheader -t PD -j $((first + 4)) --format %r
    names=$1-done,$1-failing-long-name,$1-run,$1-wait,$1-array
}

listings() {
    local first names
    fill_queue list
    show squeue
    show squeue --long
    show squeue --array --me
    show squeue -t all -n "$names"
    show squeue --noheader -o '%i %t' -t all -u nobody -n "$names"
    show squeue -t running,cd -n list-run,list-done -S -i
    show squeue -p other
    show squeue -u root
    show squeue -j "$first"
    show squeue -j "$((first + 4))_1,$((first + 4))_4,$((first + 4))_6"
    show squeue -t all -n "$names" -o '%i|%A|%F|%K|%a|%B|%c|%C|%D|%g|%G|%j|%k|%l|%m|%N|%o|%P|%q|%r|%R|%T|%u|%U|%V|%Z'
    show squeue -j $((first + 2)) -o 'x %5j|%.12j|%2j|%.2j'
    show squeue -O 'jobid,name:5,state:.10,statecompact:|,numcpus:3x,ArrayJobID,ArrayTaskID,NumTasks,cpus-per-task'
    SQUEUE_FORMAT='%i %j' show squeue
    scontrol show job $((first + 2)) | grep -oE '\b(JobId|JobName|JobState|TimeLimit|NumCPUs|WorkDir|StdOut)=\S+'
    show scontrol show hostnames n1
    scancel --user nobody
}

cancelling() {
    local first names
    fill_queue cancel
    show scancel "$first"
    show scancel "$((first + 4))_[5-6]" "$((first + 4))_3"
    show squeue --array -n cancel-array -o '%i %t'
    show scancel --state PENDING --partition other --me
    show scancel --name cancel-array
    await_states R
    show squeue -o '%i %t'
    SBATCH_OUTPUT=out sbatch --quiet -J trapped --wrap 'trap "echo TERM; exit" TERM; touch begun; sleep 100 & wait'
    eventually test -e begun
    show scancel -n trapped
    await_states R
    sort -o out out
    scancel $((first + 2))
}

accounting() {
    local first names
    fill_queue acct
    eventually prints "RUNNING RUNNING RUNNING RUNNING" sacct -n -o state -j "$((first + 4))_1,$((first + 4))_2"
    local three=$first,$((first + 1)),$((first + 2))
    show sacct --name acct-done,acct-failing-long-name,acct-run,acct-wait
    show sacct -X --brief -j "$three"
    show sacct -j $((first + 1)) --parsable
    show sacct -j "$((first + 1)).batch" -n
    show sacct -j "$((first + 4))_2" -X -P -o jobid,jobidraw,state
    show sacct -s CD --name acct-done
    show sacct -s R -X --name acct-run
    show sacct -s CD,F -S now-1hour -E now -X --name "$names"
    show sacct -j "$three" -s F -X
    show sacct -j $((first + 1)) -o 'jobid%5,jobname%-20,state%3,exit'
    local fields=JobID,JobIDRaw,JobName,Partition,Account,AllocCPUS,NCPUS,ReqCPUS,NNodes,AllocNodes,NTasks,State,ExitCode
    fields+=,DerivedExitCode,Submit,Start,End,ReqMem,NodeList,User,UID,Group,GID,WorkDir,Cluster,QOS,AllocTRES,ReqTRES
    show sacct -j "$three" -o "$fields"
    show sacct -j "$three" -P -o "$fields"
    show sacct -j "$three" -X -P --delimiter , --units G -o reqmem,timelimit,timelimitraw
    show sacct -j "$three" -X -P --noconvert -o reqmem
    scancel --user nobody
    await_all
    show sacct -j $((first + 2)) -o jobid,state%20,exitcode
}

steps_and_nested_jobs() {
    cat >outer.sh <<'SCRIPT'
#!/bin/bash
#SBATCH -n 2 --mem-per-cpu 50
srun -n 1 sh -c 'echo step $SLURM_STEP_ID task $SLURM_PROCID of $SLURM_NTASKS'
srun -n 1 -o step-%J.out echo apart
srun -n 1 sh -c 'exit 4' 2>/dev/null
echo "status $?"
for item in 1 2 3; do srun -n 1 --exact sh -c "echo $item >item$item" 2>/dev/null & done
wait
sbatch --dependency "afterok:$SLURM_JOB_ID" -n 1 --wrap 'cat item?; srun echo inner'
SCRIPT
    show sbatch --wait outer.sh
}

time_limits() {
    local first
    first=$(sbatch --parsable -t 0:10 --wrap 'exec sleep 200')
    sbatch --quiet -t 1 --signal B:USR1@50 --wrap 'trap "echo warned; exit 7" USR1; sleep 200 & wait'
    await_all
    show sacct -j "$first,$((first + 1))" -o jobid,state,exitcode,timelimit
}
