//! The coordinator's flags for Slurm.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, value_parser};
use highwater_common::api::{AGENT_MEMORY, AllocationSize};
use highwater_common::units::{Bytes, duration};
use highwater_coordinator::{
    LEAST_ALLOCATION, SlurmConfig, SlurmLimits, Tls, check_sbatch_argument, find_slurm_program,
};

use crate::failure::Failure;
use crate::remote::parse_url;

const MIN_TIME_LIMIT: Duration = Duration::from_secs(120);
const MIN_IDLE: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "Slurm")]
pub struct SlurmArgs {
    /// Submit Slurm jobs that run agents while work waits, and cancel them when they are idle
    #[arg(long)]
    slurm: bool,
    /// The partition [default: Slurm's]
    #[arg(long, value_name = "NAME")]
    slurm_partition: Option<String>,
    /// The account to charge [default: the user's]
    #[arg(long, value_name = "NAME")]
    slurm_account: Option<String>,
    /// The most memory for one allocation, and so for one task. Required with --slurm
    #[arg(long, value_name = "SIZE")]
    slurm_max_memory: Option<Bytes>,
    /// The most cpus for one allocation. Required with --slurm
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    slurm_max_cpus: Option<u32>,
    /// The most GPUs for one allocation
    #[arg(long, value_name = "N", default_value_t = 0)]
    slurm_max_gpus: u32,
    /// Their type, such as a100 [default: any]
    #[arg(long, value_name = "NAME")]
    slurm_gpu_type: Option<String>,
    /// The longest time limit for one allocation
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "4h")]
    slurm_max_time: Duration,
    /// The most allocations at a time, pending ones too
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=1000))]
    slurm_max_allocations: u16,
    /// How long an allocation is kept without work
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "2m")]
    slurm_idle: Duration,
    /// A further option for sbatch, such as --slurm-arg=--qos=long
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    slurm_arg: Vec<String>,
    /// A further option for the agents, such as --slurm-agent-arg=--enforcement=watchdog
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    slurm_agent_arg: Vec<String>,
    /// A folder that Slurm's hosts share with this one, for tokens and logs [default: slurm in the state directory]
    #[arg(long, value_name = "DIR")]
    slurm_dir: Option<PathBuf>,
    /// This program, as Slurm's hosts see it [default: its path here]
    #[arg(long, value_name = "FILE")]
    slurm_program: Option<PathBuf>,
    /// How Slurm's hosts reach this coordinator [default: by --listen, or by this host's name]
    #[arg(long, value_name = "URL")]
    slurm_url: Option<String>,
}

impl SlurmArgs {
    fn limits(&self) -> Result<SlurmLimits, String> {
        let (memory, cpus) = self.slurm_max_memory.zip(self.slurm_max_cpus).ok_or(
            "--slurm needs --slurm-max-memory and --slurm-max-cpus. `sinfo -o '%P %m %c %l'` shows what hosts have",
        )?;
        if memory < LEAST_ALLOCATION {
            return Err(format!(
                "--slurm-max-memory must be at least {LEAST_ALLOCATION}, as the agent takes {AGENT_MEMORY}"
            ));
        }
        for (flag, time, least) in
            [("max-time", self.slurm_max_time, MIN_TIME_LIMIT), ("idle", self.slurm_idle, MIN_IDLE)]
        {
            if time < least {
                return Err(format!("--slurm-{flag} must be at least {}", duration::human(least)));
            }
        }
        Ok(SlurmLimits {
            largest: AllocationSize {
                memory_bytes: Bytes::mib(memory.0 >> 20),
                cpus,
                gpus: self.slurm_max_gpus,
                time_limit_s: self.slurm_max_time.as_secs() / 60 * 60,
            },
            most_allocations: self.slurm_max_allocations.into(),
            idle: self.slurm_idle,
        })
    }

    /// Builds the configuration, or returns `None` without `--slurm`. It also adds the host of `--slurm-url` to the
    /// names of a generated certificate. With `plain_http`, the agents may do without TLS.
    pub fn config(
        self,
        state_dir: &Path,
        tls: &mut Tls,
        plain_http: bool,
    ) -> Result<Option<SlurmConfig>, Failure> {
        if !self.slurm {
            return Ok(None);
        }
        let limits = self.limits().map_err(Failure::BadInput)?;
        for argument in &self.slurm_arg {
            check_sbatch_argument(argument)
                .map_err(|cause| Failure::BadInput(format!("--slurm-arg: {cause}")))?;
        }
        let url = self.slurm_url.as_deref().map(parse_url).transpose()?;
        if let (Tls::Generated { names }, Some(host)) = (tls, url.as_ref().and_then(|url| url.host_str())) {
            names.push(host.trim_matches(['[', ']']).into());
        }
        if let Some(missing) =
            ["sbatch", "squeue", "scancel"].into_iter().find(|program| find_slurm_program(program).is_none())
        {
            return Err(Failure::BadInput(format!("--slurm needs {missing}, which is not on the PATH")));
        }
        let absolute =
            |path: PathBuf| std::path::absolute(&path).map_err(|error| Failure::file(&path, error));
        let program = self.slurm_program.map_or_else(std::env::current_exe, Ok).map_err(Failure::internal)?;
        let folder = absolute(self.slurm_dir.unwrap_or_else(|| state_dir.join("slurm")))?;
        if folder.as_os_str().as_encoded_bytes().contains(&b'\\') {
            return Err(Failure::file(
                &folder,
                "Slurm cannot write to a path with a backslash. Choose another --slurm-dir",
            ));
        }
        let mut agent_arguments = self.slurm_agent_arg;
        if plain_http && !agent_arguments.iter().any(|argument| argument == "--plain-http") {
            agent_arguments.push("--plain-http".into());
        }
        Ok(Some(SlurmConfig {
            limits,
            partition: self.slurm_partition,
            account: self.slurm_account,
            gpu_type: self.slurm_gpu_type,
            arguments: self.slurm_arg,
            agent_arguments,
            program: absolute(program)?,
            folder,
            url: self.slurm_url,
            read_log: highwater_agent::read_log,
            serve_folders: highwater_agent::answer_folder_request,
        }))
    }
}
