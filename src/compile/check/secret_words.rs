//! Decides whether a name and its value give a secret, or only describe one or point to it.

use crate::report::secret_names::{has_any, is_among, is_name_of_a_secret, words};

/// Values that choose how a secret is used.
const SWITCHES: &str = "true false yes no on off null nil none 0 1 enabled disabled required optional auto basic \
    bearer digest md5 scram-sha-256 trust ldap oidc rbac webhook";
/// Next to `secret`, these words say that the value is the name of a Secret.
const KINDS_OF_SECRET: &str =
    "tls ssl ca cert certs certificate pull from credentials creds password passwords";
/// Next to `secret`, these words say that the value is the secret itself, whatever it looks like.
const USES_OF_A_VALUE: &str = "api app client consumer cookie csrf hmac jwt session shared signing";

/// Whether the next argument is this flag's secret.
pub fn takes_a_secret(flag: &str) -> bool {
    const VERBS: &str = "allow ask disable enable generate no print prompt show skip use with";
    flag.starts_with('-')
        && !flag.contains(['=', ' '])
        && is_name_of_a_secret(flag)
        && !has_any(&words(flag), VERBS)
}

/// Whether a value is written out, and is not a switch, a variable, a placeholder or a path.
pub fn is_literal(value: &str) -> bool {
    let value = value.trim();
    let schemes = ["Bearer ", "Basic "].into_iter();
    let value = schemes.fold(value, |value, scheme| value.trim_start_matches(scheme));
    let is_variable = value.strip_prefix('$').is_some_and(|rest| {
        rest.len() == 1 || rest.starts_with(|it: char| it.is_alphabetic() || "({_".contains(it))
    });
    let brackets = [("{", "}"), ("<", ">"), ("%", "%"), ("@", "@"), ("`", "`")];
    let is_placeholder =
        (brackets.iter()).any(|(open, close)| value.starts_with(open) && value.ends_with(close));
    // Base64 may start with a slash too.
    let is_path =
        value.trim_start_matches(['.', '~']).starts_with('/') && !value.contains(['+', '=']);
    value.contains(char::is_alphanumeric)
        && !is_among(&value.to_lowercase(), SWITCHES)
        && !(is_variable || is_placeholder || is_path)
}

/// A value, and the names that it goes by.
pub struct Field<'a> {
    /// The name of the table that holds it, if any.
    pub parent: &'a str,
    pub name: &'a str,
    pub value: &'a str,
}

impl Field<'_> {
    /// `secrets` are the names of the Secrets that the cluster is known to have.
    pub fn gives_a_secret(&self, secrets: &[&str]) -> bool {
        is_name_of_a_secret(self.name)
            && is_literal(self.value)
            && !self.names_an_object(secrets)
            && !self.names_an_entry()
    }

    /// Whether the value is the name of a Secret, as in `tls.secret = "my-tls"`.
    fn names_an_object(&self, secrets: &[&str]) -> bool {
        let name_words = words(self.name.rsplit('/').next().unwrap_or_default());
        let is_name = |part: &str| crate::model::is_dns_name(part) && part.len() < 64;
        if name_words
            .last()
            .is_none_or(|last| !last.ends_with("secret"))
            || !self.value.splitn(2, '/').all(is_name)
        {
            return false;
        }
        let is_annotation = self.name.contains('/');
        let looks_like_one = is_annotation
            || self.value.contains('/')
            || has_any(&name_words, KINDS_OF_SECRET)
            || has_any(&words(self.parent), KINDS_OF_SECRET)
            || (self.value.split('-'))
                .any(|word| is_among(word, "tls cert certs ca auth credentials creds"));
        secrets.contains(&self.value) || (looks_like_one && !has_any(&name_words, USES_OF_A_VALUE))
    }

    /// Whether the value is the name of a key in a Secret, as in `existingSecret.password = "password"`.
    fn names_an_entry(&self) -> bool {
        let is_plain = |letter: char| letter.is_ascii_alphabetic() || "-_.".contains(letter);
        let is_in_reference = has_any(&words(self.parent), "existing ref mapping");
        self.value.chars().all(is_plain)
            && (is_in_reference || (self.name == "secretKey" && is_name_of_a_secret(self.value)))
    }
}
