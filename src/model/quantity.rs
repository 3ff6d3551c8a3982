//! Kubernetes' quantities.

const SUFFIXES: [(&str, f64, i32); 16] = [
    ("", 10.0, 0),
    ("n", 10.0, -9),
    ("u", 10.0, -6),
    ("m", 10.0, -3),
    ("k", 10.0, 3),
    ("M", 10.0, 6),
    ("G", 10.0, 9),
    ("T", 10.0, 12),
    ("P", 10.0, 15),
    ("E", 10.0, 18),
    ("Ki", 2.0, 10),
    ("Mi", 2.0, 20),
    ("Gi", 2.0, 30),
    ("Ti", 2.0, 40),
    ("Pi", 2.0, 50),
    ("Ei", 2.0, 60),
];

/// Returns the number that a quantity such as `500m` or `2Gi` stands for. A negative one is no amount of anything.
pub fn parse_quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let (_, base, power) = SUFFIXES.iter().find(|(known, ..)| *known == suffix)?;
    let value = number.parse::<f64>().ok()? * base.powi(*power);
    Some(value).filter(|value| value.is_finite() && *value >= 0.0)
}
