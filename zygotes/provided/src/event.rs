//! Turns a request's inputs into the body that a runtime gets: JSON, or bytes as they are.

use std::collections::BTreeSet;
use std::error::Error;
use std::io::Write;

use base64::prelude::*;
use minicbor::Decoder;
use minicbor::data::{IanaTag, Type};
use num_bigint::{BigInt, Sign};

use crate::exchange::Item;
use crate::failure::Failure;
use crate::{MAX_DEPTH, MAX_DIGITS};

type Written = Result<(), Box<dyn Error>>;

pub struct Event {
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl Event {
    pub fn json(body: Vec<u8>) -> Self {
        Self {
            content_type: "application/json",
            body,
        }
    }

    /// Several inputs, as after a fan-out, make a list.
    pub fn of(inputs: Vec<Item>) -> Result<Self, Failure> {
        Self::convert(inputs)
            .map_err(|error| Failure::own(format!("the event has no form in JSON: {error}")))
    }

    fn convert(inputs: Vec<Item>) -> Result<Self, Box<dyn Error>> {
        let bytes = |body| Self {
            content_type: "application/octet-stream",
            body,
        };
        let mut json = Vec::new();
        match <[Item; 1]>::try_from(inputs) {
            Ok([Item::Bytes(body)]) => return Ok(bytes(body)),
            Ok([Item::Cbor(item)]) if Decoder::new(&item).datatype()? == Type::Bytes => {
                return Ok(bytes(Decoder::new(&item).bytes()?.into()));
            }
            Ok([input]) => write_input(&input, &mut json)?,
            Err(inputs) => {
                for (index, input) in inputs.iter().enumerate() {
                    json.push(if index == 0 { b'[' } else { b',' });
                    write_input(input, &mut json)?;
                }
                json.push(b']');
            }
        }
        Ok(Self::json(json))
    }
}

fn write_input(input: &Item, json: &mut Vec<u8>) -> Written {
    match input {
        Item::Bytes(bytes) => write_bytes(bytes, json),
        Item::Cbor(item) => {
            let mut cbor = Decoder::new(item);
            write_value(&mut cbor, 0, json)?;
            if cbor.position() < item.len() {
                return Err("more follows its first item".into());
            }
            Ok(())
        }
    }
}

fn write_bytes(bytes: &[u8], json: &mut Vec<u8>) -> Written {
    Ok(write!(json, "\"{}\"", BASE64_STANDARD.encode(bytes))?)
}

fn write_value(cbor: &mut Decoder, depth: usize, json: &mut Vec<u8>) -> Written {
    match cbor.datatype()? {
        Type::Null | Type::Undefined => {
            cbor.skip()?;
            json.extend(b"null");
        }
        Type::Bool => write!(json, "{}", cbor.bool()?)?,
        Type::F16 | Type::F32 | Type::F64 => match cbor.f64()? {
            number if number.is_finite() => serde_json::to_writer(json, &number)?,
            number => return Err(format!("it holds the number {number}").into()),
        },
        Type::String | Type::StringIndef => {
            serde_json::to_writer(json, &cbor.str_iter()?.collect::<Result<String, _>>()?)?;
        }
        Type::Bytes | Type::BytesIndef => {
            let parts = cbor.bytes_iter()?.collect::<Result<Vec<_>, _>>()?;
            write_bytes(&parts.concat(), json)?;
        }
        Type::Array | Type::ArrayIndef => {
            let length = cbor.array()?;
            write_members(cbor, length, depth, *b"[]", json, |cbor, json| {
                write_value(cbor, depth + 1, json)
            })?;
        }
        Type::Map | Type::MapIndef => {
            let (length, mut keys) = (cbor.map()?, BTreeSet::new());
            write_members(cbor, length, depth, *b"{}", json, |cbor, json| {
                let key = key(cbor)?;
                json.extend(&key);
                json.push(b':');
                if !keys.insert(key) {
                    return Err("two keys of one dict would be the same text".into());
                }
                write_value(cbor, depth + 1, json)
            })?;
        }
        Type::Tag => write!(json, "{}", big_integer(cbor)?)?,
        _ => write!(json, "{}", cbor.int()?)?,
    }
    Ok(())
}

/// Writes `length` members between `brackets`, or without a length as many as there are.
fn write_members(
    cbor: &mut Decoder,
    length: Option<u64>,
    depth: usize,
    [open, close]: [u8; 2],
    json: &mut Vec<u8>,
    mut write_member: impl FnMut(&mut Decoder, &mut Vec<u8>) -> Written,
) -> Written {
    if depth == MAX_DEPTH {
        return Err(format!("it is nested over {MAX_DEPTH} deep").into());
    }
    json.push(open);
    for index in 0..length.unwrap_or(u64::MAX) {
        if length.is_none() && cbor.datatype()? == Type::Break {
            cbor.set_position(cbor.position() + 1);
            break;
        }
        json.extend((index > 0).then_some(b','));
        write_member(cbor, json)?;
    }
    json.push(close);
    Ok(())
}

/// The next item as a JSON string.
fn key(cbor: &mut Decoder) -> Result<Vec<u8>, Box<dyn Error>> {
    if let Type::Array | Type::ArrayIndef | Type::Map | Type::MapIndef = cbor.datatype()? {
        return Err("a dict has a list or a dict for a key".into());
    }
    let mut key = Vec::new();
    write_value(cbor, 0, &mut key)?;
    Ok(match key.first() {
        Some(b'"') => key,
        _ => [b"\"", &key[..], b"\""].concat(),
    })
}

fn big_integer(cbor: &mut Decoder) -> Result<String, Box<dyn Error>> {
    let tag = cbor.tag()?;
    let is_negative = match IanaTag::try_from(tag) {
        Ok(IanaTag::PosBignum) => false,
        Ok(IanaTag::NegBignum) => true,
        _ => return Err(format!("it has the CBOR tag {tag}").into()),
    };
    let digits = Some(cbor.bytes()?)
        .filter(|bytes| bytes.len() <= MAX_DIGITS)
        .map(|bytes| BigInt::from_bytes_be(Sign::Plus, bytes))
        .map(|number| if is_negative { !number } else { number }.to_string())
        .filter(|text| text.trim_start_matches('-').len() <= MAX_DIGITS);
    Ok(digits.ok_or_else(|| format!("it has an integer of over {MAX_DIGITS} digits"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(cbor: &str) -> Result<String, String> {
        let event = Event::of(vec![Item::Cbor(hex::decode(cbor).unwrap())]);
        let event = event.map_err(|failure| failure.cause)?;
        Ok(String::from_utf8(event.body).unwrap())
    }

    #[test]
    fn forms_that_only_other_encoders_write_are_read() {
        assert_eq!(
            json("9f01f93e00fa3fc00000f7ff").unwrap(),
            "[1,1.5,1.5,null]"
        );
        assert_eq!(
            json("bf7f61616162ff5f41014102ffff").unwrap(),
            r#"{"ab":"AQI="}"#
        );
    }

    #[test]
    fn what_is_not_one_plain_item_is_refused() {
        let deep = "81".repeat(100_000);
        for cbor in [
            "",
            "0101",
            "ff",
            "9bffffffffffffffff",
            "c101",
            "a18001",
            "e0",
            &deep,
        ] {
            assert!(json(cbor).is_err(), "{cbor}");
        }
    }
}
