//! Works out how S3 is reached, from the AWS variables and the user's profile. Pure.

use std::collections::BTreeMap;
use std::io;

use highwater_common::content::Digest;
use reqwest::Url;

use crate::profile::{self, Profile};

/// object_store takes these variables as they are.
const PASSED_ON: [&str; 11] = [
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SERVER_SIDE_ENCRYPTION",
    "AWS_SSE_KMS_KEY_ID",
    "AWS_SSE_BUCKET_KEY_ENABLED",
    "AWS_SSE_CUSTOMER_KEY_BASE64",
    "AWS_REQUEST_PAYER",
];
/// A profile with one of these keys gets its credentials in a way that only the AWS tools know.
const UNSUPPORTED_KEYS: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "login_session", "credential_process"];
const KEY_NAMES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// It has no `Debug`, so that it cannot get into a message.
#[derive(PartialEq)]
pub enum Credentials {
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    /// A web identity, a container's role or the instance's role.
    Role,
    /// Requests are not signed.
    None,
}

pub struct Settings {
    pub credentials: Credentials,
    pub endpoint: Option<Url>,
    pub region: Option<String>,
    /// True if the bucket goes into the host's name, and not into the path.
    pub is_virtual_hosted: bool,
    pub ca_bundle: Option<String>,
    pub tries: Option<u32>,
    pub checks_content: bool,
    pub passed_on: Vec<(&'static str, String)>,
}

type ReadFile<'a> = &'a dyn Fn(&str) -> io::Result<String>;

struct Variables<'a>(&'a BTreeMap<String, String>);

impl Variables<'_> {
    /// An empty variable counts as not set. A file of secrets may end in a space or a carriage return.
    fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, String> {
        match self.get(name).map(|value| value.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on" | "1") => Ok(Some(true)),
            Some("false" | "no" | "off" | "0") => Ok(Some(false)),
            Some(_) => Err(format!("{name} must be true or false")),
        }
    }

    /// Returns the name and the keys of the profile in use.
    fn profile(&self, read_file: ReadFile) -> Result<(String, Profile), String> {
        let chosen = self.get("AWS_PROFILE").or_else(|| self.get("AWS_DEFAULT_PROFILE"));
        let (name, mut found) = (chosen.clone().unwrap_or("default".into()), None::<Profile>);
        for (variable, file) in
            [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        {
            let in_home = || Some(format!("{}/.aws/{file}", self.get("HOME")?));
            let Some(path) = self.get(variable).or_else(in_home) else { continue };
            match read_file(&path).map(|text| profile::read(&text, &name)) {
                Ok(Some(keys)) => found.get_or_insert_default().extend(keys),
                Err(error) if chosen.is_some() && error.kind() != io::ErrorKind::NotFound => {
                    return Err(format!("AWS_PROFILE is set, but {path} cannot be read: {error}"));
                }
                _ => {}
            }
        }
        if found.is_none() && chosen.is_some() && self.get(KEY_NAMES[0]).is_none() {
            return Err(format!(
                "AWS_PROFILE names `{name}`, which is in neither ~/.aws/config nor ~/.aws/credentials on this node. \
                 Add it there, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ));
        }
        Ok((name, found.unwrap_or_default()))
    }

    fn credentials(&self, name: &str, profile: &Profile) -> Result<Credentials, String> {
        let has_all = |names: &[&str]| names.iter().all(|name| self.get(name).is_some());
        if self.flag("AWS_SKIP_SIGNATURE")?.or(self.flag("AWS_NO_SIGN_REQUEST")?) == Some(true) {
            return Ok(Credentials::None);
        } else if let Some(keys) = keys(KEY_NAMES.map(|name| self.get(name)))? {
            return Ok(keys);
        } else if has_all(&["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"]) {
            return Ok(Credentials::Role);
        } else if let Some(key) = UNSUPPORTED_KEYS.iter().find(|key| profile.contains_key(**key)) {
            return Err(format!(
                "the AWS profile `{name}` has `{key}`, and only profiles with keys are supported. Set the variables \
                 that `aws configure export-credentials --format env` prints"
            ));
        } else if let Some(keys) = keys(KEY_NAMES.map(|name| profile.get(&name.to_lowercase()).cloned()))? {
            return Ok(keys);
        }
        // The instance's role is the node's and not the user's, and off a cloud the request for it would only hang.
        let has_role = has_all(&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"])
            || has_all(&["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"])
            || self.flag("AWS_EC2_METADATA_DISABLED")? == Some(false);
        Ok(if has_role { Credentials::Role } else { Credentials::None })
    }
}

/// `values` are those of [`KEY_NAMES`].
fn keys(values: [Option<String>; 3]) -> Result<Option<Credentials>, String> {
    for (name, value) in KEY_NAMES.iter().zip(&values) {
        if value.as_ref().is_some_and(|value| value.contains(char::is_control)) {
            return Err(format!("{name} has several lines, or a control character. Give only the value"));
        }
    }
    match values {
        [Some(id), Some(secret), token] => Ok(Some(Credentials::Keys { id, secret, token })),
        [None, None, _] => Ok(None),
        [Some(_), None, _] => Err("AWS_ACCESS_KEY_ID is set, but not AWS_SECRET_ACCESS_KEY. Set both".into()),
        [None, Some(_), _] => Err("AWS_SECRET_ACCESS_KEY is set, but not AWS_ACCESS_KEY_ID. Set both".into()),
    }
}

/// The error does not quote the text, which may hold a password.
fn endpoint(text: &str) -> Result<Url, String> {
    let is_plain = |url: &Url| {
        let has_more = !url.username().is_empty() || url.password().is_some();
        matches!(url.scheme(), "http" | "https") && !has_more && url.query().or(url.fragment()).is_none()
    };
    let url = Url::parse(text).ok().filter(is_plain);
    url.ok_or("AWS_ENDPOINT_URL must be like https://HOST:PORT or http://HOST:PORT, with no password".into())
}

impl Settings {
    /// An error is a phrase with the way out.
    pub fn read(variables: &BTreeMap<String, String>, read_file: ReadFile) -> Result<Self, String> {
        let variables = Variables(variables);
        let (name, profile) = variables.profile(read_file)?;
        let setting = |names: &[&str], key: &str| {
            names.iter().find_map(|name| variables.get(name)).or_else(|| profile.get(key).cloned())
        };
        let given_endpoint =
            setting(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"], "endpoint_url");
        if given_endpoint.is_none() && profile.contains_key("services") {
            return Err(format!(
                "the AWS profile `{name}` has `services`, which is not supported. Set AWS_ENDPOINT_URL"
            ));
        }
        let region = setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region");
        let is_name = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
        if !region.as_deref().is_none_or(is_name) {
            return Err("AWS_REGION must be a name such as eu-west-1".into());
        }
        let tries = setting(&["AWS_MAX_ATTEMPTS"], "max_attempts").map(|text| {
            text.parse()
                .ok()
                .filter(|tries| *tries > 0)
                .ok_or("AWS_MAX_ATTEMPTS must be a whole number above 0")
        });
        let validation = setting(&["AWS_RESPONSE_CHECKSUM_VALIDATION"], "response_checksum_validation");
        Ok(Self {
            credentials: variables.credentials(&name, &profile)?,
            endpoint: given_endpoint.as_deref().map(endpoint).transpose()?,
            region,
            is_virtual_hosted: variables.flag("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")? == Some(true),
            ca_bundle: setting(&["AWS_CA_BUNDLE"], "ca_bundle"),
            tries: tries.transpose()?,
            checks_content: !validation.is_some_and(|text| text.eq_ignore_ascii_case("when_required")),
            passed_on: PASSED_ON.iter().filter_map(|name| Some((*name, variables.get(name)?))).collect(),
        })
    }

    /// Returns a digest of who asks. It is made without the secret key, since it is kept with the copies.
    pub fn reader(&self) -> Digest {
        let id = match &self.credentials {
            Credentials::Keys { id, .. } => id.as_str(),
            Credentials::Role => "a role",
            Credentials::None => "",
        };
        Digest::of(format!("{id} {:?}", self.passed_on).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str =
        "[profile lab]\nregion = eu-west-1\nendpoint_url = http://lab:1\n[profile sso]\nsso_session = a";
    const CREDENTIALS: &str = "[lab]\naws_access_key_id = lab\naws_secret_access_key = hush";

    fn read(variables: &[(&str, &str)]) -> Result<Settings, String> {
        let all =
            variables.iter().chain(&[("HOME", "/h")]).map(|(name, value)| ((*name).into(), (*value).into()));
        Settings::read(&all.collect(), &|path| {
            Ok(if path == "/h/.aws/config" { CONFIG } else { CREDENTIALS }.into())
        })
    }

    fn keys(id: &str) -> Credentials {
        Credentials::Keys { id: id.into(), secret: "hush".into(), token: None }
    }

    #[test]
    fn variables_win_over_the_profile() {
        let of_profile = read(&[("AWS_PROFILE", "lab")]).unwrap();
        assert!(of_profile.credentials == keys("lab"));
        assert_eq!(of_profile.endpoint.unwrap().as_str(), "http://lab:1/");
        let own = [("AWS_ACCESS_KEY_ID", "own"), ("AWS_SECRET_ACCESS_KEY", "hush\r"), ("AWS_REGION", "x")];
        let own = read(&[&own[..], &[("AWS_PROFILE", "lab")]].concat()).unwrap();
        assert!(own.credentials == keys("own"));
        assert_eq!(own.region.unwrap(), "x");
    }

    #[test]
    fn the_instances_role_is_used_only_when_it_is_asked_for() {
        assert!(read(&[]).unwrap().credentials == Credentials::None);
        assert!(read(&[("AWS_EC2_METADATA_DISABLED", "false")]).unwrap().credentials == Credentials::Role);
    }

    #[test]
    fn what_cannot_work_is_refused_without_quoting_a_secret() {
        for (name, value, expected) in [
            ("AWS_PROFILE", "sso", "export-credentials"),
            ("AWS_PROFILE", "other", "names `other`"),
            ("AWS_SECRET_ACCESS_KEY", "hush", "Set both"),
            ("AWS_SESSION_TOKEN", "hush\nhush", "several lines"),
            ("AWS_ENDPOINT_URL", "https://me:hush@lab", "no password"),
            ("AWS_ENDPOINT_URL", "lab:9000", "https://HOST:PORT"),
            ("AWS_REGION", "hush/x", "eu-west-1"),
            ("AWS_MAX_ATTEMPTS", "0", "above 0"),
        ] {
            let message = read(&[(name, value)]).err().unwrap();
            assert!(message.contains(expected) && !message.contains("hush"), "{message}");
        }
    }
}
