//! Builds the command line that runs a task in an Apptainer image.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::container_view::View;
use super::failure::{Failure, cannot};
use crate::gpus::Maker;
use crate::proc;

/// Apptainer appends this variable's value to the image's own `PATH`.
const PATH_TAIL: &str = "APPTAINERENV_APPEND_PATH";

/// Adds Apptainer's arguments. The caller appends the task's command.
pub fn command(mut apptainer: Command, image: &str, workdir: &Path, view: &View) -> Result<Command, Failure> {
    let image = match fs::canonicalize(workdir.join(image)) {
        Ok(file) => file,
        Err(_) if is_uri(image) => image.into(),
        Err(error) => return Err(cannot("find the container image", workdir.join(image).display())(error)),
    };
    apptainer.args(["--quiet", "exec", "--no-eval", "--no-mount", "home,tmp,cwd", "--pwd"]).arg(&view.start);
    for path in &view.shared {
        apptainer.arg("--mount").arg(mount(path) + if view.read_only.contains(path) { ",ro" } else { "" });
    }
    // Without `--home`, Apptainer would set `HOME` from the user database. In that option a colon separates two
    // paths.
    if let Some(home) = env::var("HOME").ok().filter(|home| home.starts_with('/') && !home.contains(':')) {
        apptainer.args(["--home", &home]);
    }
    let driver = view.gpus.map(|maker| if maker == Maker::Amd { "--rocm" } else { "--nv" });
    apptainer.args(driver).args(is_limited_root().then_some("--userns")).arg(image);
    if env::var_os(PATH_TAIL).is_none()
        && let Some(path) = env::var_os("PATH")
    {
        apptainer.env(PATH_TAIL, path);
    }
    Ok(apptainer)
}

/// Returns true for an image such as `docker://debian:12` or `oci-archive:tools.tar`.
fn is_uri(image: &str) -> bool {
    image.split_once(':').is_some_and(|(scheme, _)| {
        scheme.starts_with(|first: char| first.is_ascii_lowercase())
            && scheme.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-')
    })
}

/// Returns the value for `--mount`, which is a row of CSV. `--bind` cannot express a path with a comma or a colon.
fn mount(path: &Path) -> String {
    let path = path.to_string_lossy().replace('"', "\"\"");
    format!("type=bind,\"source={path}\",\"destination={path}\"")
}

/// Returns true for a root that lacks some capability, as is usual in a container or a hardened unit. Apptainer
/// asks root for every capability and would stop, so such a root needs a user namespace like any other user.
fn is_limited_root() -> bool {
    let last =
        fs::read_to_string("/proc/sys/kernel/cap_last_cap").ok().and_then(|text| text.trim().parse().ok());
    nix::unistd::geteuid().is_root()
        && last.is_some_and(|last: u32| proc::own_capabilities().trailing_ones() <= last)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(image: &str, gpus: Option<Maker>) -> Result<Vec<String>, Failure> {
        let view = View { shared: Vec::new(), read_only: Vec::new(), start: "/w".into(), gpus };
        let command = command(Command::new("apptainer"), image, Path::new("/w"), &view)?;
        Ok(command.get_args().map(|word| word.display().to_string()).collect())
    }

    #[test]
    fn a_uri_is_left_to_apptainer_but_a_missing_file_is_refused() {
        assert_eq!(arguments("oci-archive:tools.tar", None).unwrap().pop().unwrap(), "oci-archive:tools.tar");
        for image in ["tools.sif", "images/tools:1.sif", "--nv:"] {
            assert!(arguments(image, None).unwrap_err().message.contains(&format!("image /w/{image}")));
        }
    }

    #[test]
    fn the_gpu_driver_is_asked_for_only_with_a_gpu() {
        let asks = |gpus| {
            let all = arguments("oci:tools", gpus).unwrap();
            ["--nv", "--rocm"].map(|option| all.contains(&option.to_owned()))
        };
        let asked = [Some(Maker::Nvidia), Some(Maker::Amd), None].map(asks);
        assert_eq!(asked, [[true, false], [false, true], [false, false]]);
    }
}
