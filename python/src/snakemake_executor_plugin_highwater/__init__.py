"""`snakemake --executor highwater`. Snakemake finds this package by its name."""

from snakemake_interface_executor_plugins.settings import CommonSettings

from snakemake_executor_plugin_highwater.executor import Executor
from snakemake_executor_plugin_highwater.settings import ExecutorSettings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

# To Snakemake this is a local executor, also on a cluster. For a remote one it would demand `--jobs`, merge groups,
# and evaluate `tmpdir` and `groupid` differently, so that a Snakefile could give other files.
common_settings = CommonSettings(
    non_local_exec=False,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # A job's command is stored and shown, so variables go with the run's environment instead.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
