//! Whether the words of a name say that its value is a secret.

/// The last word of a name that describes a secret, as in `password_encryption`.
const DESCRIPTIONS: &str = "age algorithm attempts auth authentication changed command cmd complexity days dir \
    enabled encoding encryption env expiration expiry field file format header id iterations key keys label length \
    lifetime login method mode name namespace path policy prompt provider ref regex required reset rules size source \
    stdin strength timeout ttl type uri url user username var";
/// A name that ends with one of these, once its separators are gone, is that of a secret.
const ENDINGS: &str = "secret token credential credentials apikey accesskey secretkey privatekey \
    keydata encryptionkey masterkey signingkey licensekey licencekey presharedkey requirepass masterauth storepass \
    keypass rootpw bindpw";

pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

/// The words of a name in lower case, without its numbers.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if !letter.is_alphabetic() || (follows_lower_case && letter.is_uppercase()) {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase().filter(|it| it.is_alphabetic()));
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub fn has_any(words: &[String], list: &str) -> bool {
    words.iter().any(|word| is_among(word, list))
}

pub fn is_name_of_a_secret(name: &str) -> bool {
    // An annotation's prefix names a product.
    let unprefixed = name.rsplit('/').next().unwrap_or(name);
    let mut words = words(unprefixed);
    // As in `tokenB64`, `SECRET_KEY_BASE` and `secretValue`.
    words.pop_if(|word| is_among(word, "b base value"));
    let (Some(last), joined) = (words.last(), words.concat()) else {
        return false;
    };
    if name.contains("checksum") || has_any(&words, "existing") {
        return false;
    }
    let is_password = ["password", "passwd", "passphrase"].map(|word| joined.contains(word));
    ENDINGS.split(' ').any(|ending| joined.ends_with(ending))
        || is_among(last, "pass pwd pw psk")
        || is_among(&joined, "auth authorization")
        || (is_password.contains(&true) && !is_among(last, DESCRIPTIONS))
}
