//! Hashes, and bytes as text.

use std::fmt::Write;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::common::Result;
use datafusion::functions::encoding;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::scalar::Param::*;
use crate::scalar::{Call, Definition, Returns, convert, define, form};

const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub(crate) const BYTES: &[Definition] = &[
    define(
        "sha256",
        &[form(&[Blob], Returns::Text, |call| {
            from_bytes(call, |bytes, out| {
                hex(&Sha256::digest(bytes), b"0123456789abcdef", out)
            })
        })],
    ),
    define(
        "hex to_hex",
        &[
            form(&[Blob], Returns::Text, |call| {
                from_bytes(call, |bytes, out| hex(bytes, b"0123456789ABCDEF", out))
            }),
            form(&[Int], Returns::Text, |call| {
                from_integer(call, |value, out| write!(out, "{value:X}"))
            }),
        ],
    ),
    define(
        "bin to_binary",
        &[form(&[Int], Returns::Text, |call| {
            from_integer(call, |value, out| write!(out, "{value:b}"))
        })],
    ),
    define(
        "unhex from_hex",
        &[form(&[Text], Returns::Blob, |call| {
            to_bytes(call, "hexadecimal", |text| {
                let byte = |pair: &[u8]| {
                    pair.iter().try_fold(0, |byte, &digit| {
                        Some(byte * 16 + char::from(digit).to_digit(16)? as u8)
                    })
                };
                text.as_bytes().rchunks(2).rev().map(byte).collect()
            })
        })],
    ),
    define(
        "base64 to_base64",
        &[form(&[Blob], Returns::Text, |call| {
            from_bytes(call, |bytes, out| STANDARD.encode_string(bytes, out))
        })],
    ),
    define(
        "from_base64",
        &[form(&[Text], Returns::Blob, |call| {
            to_bytes(call, "Base64", |text| STANDARD.decode(text).ok())
        })],
    ),
    define(
        "encode",
        &[
            form(&[Text], Returns::Blob, |call| call.array(0)),
            form(&[Blob, Text], Returns::Text, |call| {
                call.forward(&encoding::encode())
            }),
        ],
    ),
    define(
        "decode",
        &[
            form(&[Blob], Returns::Text, |call| {
                convert(&call.array(0)?, &DataType::Utf8View)
            }),
            form(&[Text, Text], Returns::Blob, |call| {
                call.forward(&encoding::decode())
            }),
        ],
    ),
    define(
        "url_encode",
        &[form(&[Text], Returns::Text, |call| {
            let text = call.text(0);
            call.strict().texts(|row, out| {
                out.extend(utf8_percent_encode(text.at(row), RESERVED_IN_URLS));
                Ok(())
            })
        })],
    ),
    define(
        "url_decode",
        &[form(&[Text], Returns::Text, |call| {
            let text = call.text(0);
            call.strict().texts(|row, out| {
                out.push_str(
                    &percent_decode_str(text.at(row))
                        .decode_utf8()
                        .map_err(|error| call.error(error))?,
                );
                Ok(())
            })
        })],
    ),
];

fn hex(bytes: &[u8], digits: &[u8; 16], out: &mut String) {
    let halves = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(halves.map(|half| char::from(digits[usize::from(half)])));
}

fn from_bytes(call: &Call, write: impl Fn(&[u8], &mut String)) -> Result<ArrayRef> {
    let values = call.array(0)?;
    let values = values.as_binary_view();
    call.strict().texts(|row, out| {
        write(values.value(row), out);
        Ok(())
    })
}

fn from_integer(call: &Call, write: fn(i64, &mut String) -> std::fmt::Result) -> Result<ArrayRef> {
    let value = call.int(0);
    call.strict()
        .texts(|row, out| Ok(write(value.at(row), out)?))
}

fn to_bytes(call: &Call, encoding: &str, parse: fn(&str) -> Option<Vec<u8>>) -> Result<ArrayRef> {
    let text = call.text(0);
    call.strict().optional::<BinaryViewArray, _>(|row| {
        let bytes = parse(text.at(row))
            .ok_or_else(|| call.error(format_args!("the text is not {encoding}")));
        bytes.map(Some)
    })
}
