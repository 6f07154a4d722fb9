//! Reads one profile from the files `~/.aws/config` and `~/.aws/credentials`. Pure.

use std::collections::BTreeMap;

/// The keys of a profile, in lower case.
pub type Profile = BTreeMap<String, String>;

/// Returns `None` if the text has no such profile. In a config file, its heading starts with the word `profile`.
pub fn read(text: &str, name: &str) -> Option<Profile> {
    let (mut profile, mut is_inside) = (None::<Profile>, false);
    // A key with no value, such as `s3 =`, opens a block of deeper lines that are not the profile's own keys.
    let mut block_depth = None;
    for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']) {
        let (depth, line) = (line.len() - line.trim_start().len(), line.trim());
        if line.is_empty() || line.starts_with(['#', ';']) || block_depth.is_some_and(|outer| depth > outer) {
            continue;
        }
        block_depth = None;
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let heading = heading.trim();
            is_inside = heading.strip_prefix("profile ").unwrap_or(heading).trim().trim_matches('"') == name;
            if is_inside {
                profile.get_or_insert_default();
            }
        } else if let Some((key, value)) = line.split_once('=') {
            let value = Some(without_remark(value)).filter(|value| !value.is_empty());
            match (value, &mut profile) {
                (None, _) => block_depth = Some(depth),
                (Some(value), Some(profile)) if is_inside => {
                    profile.insert(key.trim().to_lowercase(), value.into());
                }
                _ => {}
            }
        }
    }
    profile
}

fn without_remark(value: &str) -> &str {
    [" #", " ;"].iter().fold(value, |value, start| value.split(start).next().unwrap_or(value)).trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_has_only_its_own_keys_however_the_file_was_saved() {
        let text = "\u{feff}[default]\r\nregion=a\r\n\r\n# remark\r\n[ profile lab ]\r\n  Region = b ; near\r\n  s3 =\r\n    \
                    region = c\r\n  aws_secret_access_key = x=#y\r\n[lab2]\r\nregion = d";
        let keys = |name| read(text, name).map(|keys| keys.into_values().collect::<Vec<_>>());
        assert_eq!(keys("default").unwrap(), ["a"]);
        assert_eq!(keys("lab").unwrap(), ["x=#y", "b"]);
        assert_eq!(keys("other"), None);
    }
}
