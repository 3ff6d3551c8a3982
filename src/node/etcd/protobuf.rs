//! The little of protocol buffers that etcd's files need: flat messages of numbers and bytes.

/// A message's fields by their numbers. One that is absent is zero or empty.
#[derive(Default)]
pub struct Message<'a> {
    numbers: [u64; FIELDS],
    bytes: [&'a [u8]; FIELDS],
}

/// No field that is read has a higher number.
const FIELDS: usize = 8;
const VARINT: u64 = 0;
const WITH_LENGTH: u64 = 2;

impl<'a> Message<'a> {
    pub fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let mut message = Self::default();
        while !rest.is_empty() {
            let tag = take_varint(&mut rest)?;
            let number = take_varint(&mut rest)?;
            let bytes = match tag & 7 {
                VARINT => &[],
                WITH_LENGTH => rest.split_off(..usize::try_from(number).ok()?)?,
                _ => return None,
            };
            if let Some(field) = usize::try_from(tag >> 3).ok().filter(|it| *it < FIELDS) {
                (message.numbers[field], message.bytes[field]) = (number, bytes);
            }
        }
        Some(message)
    }

    pub fn number(&self, field: usize) -> u64 {
        self.numbers.get(field).copied().unwrap_or_default()
    }

    pub fn bytes(&self, field: usize) -> &'a [u8] {
        self.bytes.get(field).copied().unwrap_or_default()
    }
}

/// Writes a message whose first fields are these numbers. Any `bytes` are the field after them.
pub fn encode(numbers: &[u64], bytes: Option<&[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    for (field, number) in (1..).zip(numbers) {
        put_varint(&mut out, field << 3 | VARINT);
        put_varint(&mut out, *number);
    }
    if let Some(bytes) = bytes {
        put_varint(&mut out, (numbers.len() as u64 + 1) << 3 | WITH_LENGTH);
        put_varint(&mut out, bytes.len() as u64);
        out.extend(bytes);
    }
    out
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
