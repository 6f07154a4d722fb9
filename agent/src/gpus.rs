//! The variables by which programs choose their GPUs, which differ by maker.
//!
//! NVIDIA's runtime reads `CUDA_VISIBLE_DEVICES` alone. AMD's first keeps the GPUs in `ROCR_VISIBLE_DEVICES`. Its
//! other variables, `CUDA_VISIBLE_DEVICES` among them, then give positions in that list.

use std::env;
use std::path::Path;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
/// HIP programs read this in place of `CUDA_VISIBLE_DEVICES`.
const HIP: &str = "HIP_VISIBLE_DEVICES";
/// OpenCL programs read this.
const ORDINAL: &str = "GPU_DEVICE_ORDINAL";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Nvidia,
    Amd,
}

fn own_variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

/// Returns the comma-separated ids of the GPUs that this process's variables let it use, or `None` if no variable is
/// set.
pub fn visible() -> Option<String> {
    Maker::here().visible(own_variable)
}

impl Maker {
    /// Tells the maker from the drivers' device files or, if there are none, from this process's variables.
    pub fn here() -> Self {
        if Path::new("/dev/nvidiactl").exists() {
            Self::Nvidia
        } else if Path::new("/dev/kfd").exists() {
            Self::Amd
        } else {
            Self::by_variables(own_variable)
        }
    }

    /// Slurm puts one list in the variables of all makers, so only a list that differs from CUDA's shows AMD.
    fn by_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let differs = |name| variable(name).is_some_and(|list| Some(list) != variable(CUDA));
        if differs(ROCR) || differs(HIP) { Self::Amd } else { Self::Nvidia }
    }

    fn visible(self, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
        if self == Self::Nvidia {
            return variable(CUDA);
        }
        let chosen = [HIP, CUDA].into_iter().filter_map(&variable).find(|list| !list.is_empty());
        let Some(kept) = variable(ROCR) else { return chosen };
        // Slurm sets both variables to the same list, which then holds ids and not positions.
        let Some(positions) = chosen.filter(|chosen| *chosen != kept) else { return Some(kept) };
        let at = |position: &str| kept.split(',').nth(position.trim().parse().ok()?);
        Some(positions.split(',').map_while(at).collect::<Vec<_>>().join(","))
    }

    /// Returns the variables that show a task only these GPUs.
    pub fn variables(self, ids: &[String]) -> Vec<(String, String)> {
        match self {
            Self::Nvidia => vec![(CUDA.into(), ids.join(","))],
            Self::Amd => {
                let positions: Vec<_> = (0..ids.len()).map(|position| position.to_string()).collect();
                let within = [CUDA, HIP, ORDINAL].map(|name| (name.into(), positions.join(",")));
                [(ROCR.into(), ids.join(","))].into_iter().chain(within).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amds_other_variables_count_within_the_list_of_its_runtime() {
        for (set, nvidia, amd) in [
            (&[(ROCR, "4,5,6")][..], None, Some("4,5,6")),
            (&[(ROCR, "4,5,6"), (CUDA, "2,0")], Some("2,0"), Some("6,4")),
            (&[(ROCR, "4,5,6"), (CUDA, "0"), (HIP, "1,7,2")], Some("0"), Some("5")),
            (&[(ROCR, "2,3"), (CUDA, "2,3")], Some("2,3"), Some("2,3")),
            (&[(HIP, "1")], None, Some("1")),
            (&[], None, None),
        ] {
            let variable = |name: &str| set.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
            assert_eq!(Maker::Nvidia.visible(variable).as_deref(), nvidia, "{set:?}");
            assert_eq!(Maker::Amd.visible(variable).as_deref(), amd, "{set:?}");
        }
    }
}
