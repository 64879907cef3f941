//! A file's bytes as UTF-8: decompressed if they are gzip or zstd, and decoded by `encoding_rs`.

use std::collections::VecDeque;
use std::io::{self, BufRead, ErrorKind, Read};

use bytes::{Buf, Bytes};
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use flate2::bufread::MultiGzDecoder;

use crate::{Fault, Options};

/// The most bytes that one step decodes.
const STEP_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

/// It asks for bytes, and the caller fetches them.
pub struct Decoder {
    source: Source,
    characters: encoding_rs::Decoder,
    buffer: Vec<u8>,
    next: Option<Result<Step, Fault>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Text(String),
    /// [`Decoder::feed`] comes next.
    Hungry,
    End,
}

enum Source {
    Plain(Fed),
    Gzip(Box<MultiGzDecoder<Fed>>),
    Zstd(zstd::stream::read::Decoder<'static, Fed>),
}

/// The bytes that have been fed. Running out of them before the end is `WouldBlock`.
struct Fed {
    parts: VecDeque<Bytes>,
    is_complete: bool,
}

impl Decoder {
    /// `first` has at least the file's first four bytes, or all of it.
    pub fn new(first: Bytes, options: &Options) -> Result<Self, Fault> {
        let compression = compression(&first, options);
        let fed = Fed {
            parts: [first].into_iter().filter(|it| !it.is_empty()).collect(),
            is_complete: false,
        };
        let source = match compression {
            Compression::None => Source::Plain(fed),
            Compression::Gzip => Source::Gzip(Box::new(MultiGzDecoder::new(fed))),
            Compression::Zstd => {
                Source::Zstd(zstd::stream::read::Decoder::with_buffer(fed).map_err(damaged)?)
            }
        };
        Ok(Self {
            source,
            characters: options.encoding.new_decoder(),
            buffer: Vec::new(),
            next: None,
        })
    }

    /// If the bytes of a file that starts with `first` are its text as they are, so that any part can
    /// be read alone: the offset at which the text starts.
    pub fn verbatim_from(first: &[u8], options: &Options) -> Option<usize> {
        let (encoding, start) = Encoding::for_bom(first).unwrap_or((options.encoding, 0));
        (encoding == UTF_8 && compression(first, options) == Compression::None).then_some(start)
    }

    /// `None` ends the file.
    pub fn feed(&mut self, bytes: Option<Bytes>) {
        let fed = match &mut self.source {
            Source::Plain(fed) => fed,
            Source::Gzip(reader) => reader.get_mut(),
            Source::Zstd(reader) => reader.get_mut(),
        };
        fed.is_complete = bytes.is_none();
        fed.parts.extend(bytes.filter(|it| !it.is_empty()));
    }

    /// A fault comes after all the text before it, and is at offset 0 of what would have followed.
    pub fn step(&mut self) -> Result<Step, Fault> {
        if let Some(next) = &self.next {
            return next.clone();
        }
        let reader: &mut dyn Read = match &mut self.source {
            Source::Plain(reader) => reader,
            Source::Gzip(reader) => reader,
            Source::Zstd(reader) => reader,
        };
        self.buffer.clear();
        let is_last = match reader.take(STEP_BYTES as u64).read_to_end(&mut self.buffer) {
            Ok(bytes) => bytes < STEP_BYTES,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(damaged(error)),
            Err(_) if self.buffer.is_empty() => return Ok(Step::Hungry),
            Err(_) => false,
        };
        let room = (self.characters).max_utf8_buffer_length_without_replacement(self.buffer.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let (result, _) = (self.characters).decode_to_string_without_replacement(
            &self.buffer,
            &mut text,
            is_last,
        );
        self.next = match result {
            DecoderResult::InputEmpty => is_last.then_some(Ok(Step::End)),
            _ => Some(Err(not_text(0, self.characters.encoding()))),
        };
        Ok(Step::Text(text))
    }
}

/// The text at the start of `bytes`, which ends before a character that is cut short or invalid. An
/// invalid one is also a fault, for whoever needs to read that far.
pub fn utf8(bytes: &[u8], is_last: bool) -> (&str, Option<Fault>) {
    match simdutf8::compat::from_utf8(bytes) {
        Ok(text) => (text, None),
        Err(error) => {
            let valid = error.valid_up_to();
            let is_invalid = is_last || error.error_len().is_some();
            let text = simdutf8::basic::from_utf8(&bytes[..valid]).unwrap_or_default();
            (text, is_invalid.then(|| not_text(valid, UTF_8)))
        }
    }
}

fn not_text(offset: usize, encoding: &'static Encoding) -> Fault {
    let advice = "name the file's encoding, as in encoding => 'windows-1252'";
    let message = format!("the text is not valid {}; {advice}", encoding.name());
    Fault::at(offset, message)
}

fn compression(first: &[u8], options: &Options) -> Compression {
    options.compression.unwrap_or(match first {
        [0x1f, 0x8b, ..] => Compression::Gzip,
        // A frame, or the skippable one that parallel compressors start with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Compression::Zstd,
        _ => Compression::None,
    })
}

fn damaged(error: io::Error) -> Fault {
    Fault::new(format!("its compressed data is damaged: {error}"))
}

impl BufRead for Fed {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self.parts.front() {
            Some(part) => Ok(part),
            None if self.is_complete => Ok(&[]),
            None => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn consume(&mut self, bytes: usize) {
        if let Some(part) = self.parts.front_mut() {
            part.advance(bytes);
        }
        self.parts.pop_front_if(|part| part.is_empty());
    }
}

impl Read for Fed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(into)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn decoded(
        bytes: &[u8],
        part_bytes: usize,
        arguments: &[(&str, &str)],
    ) -> Result<String, Fault> {
        let options = crate::testing::options(arguments);
        let (first, rest) = bytes.split_at(4);
        let mut parts = rest.chunks(part_bytes).map(Bytes::copy_from_slice);
        let mut decoder = Decoder::new(Bytes::copy_from_slice(first), &options)?;
        let mut all = String::new();
        loop {
            match decoder.step()? {
                Step::Text(text) => all += &text,
                Step::Hungry => decoder.feed(parts.next()),
                Step::End => return Ok(all),
            }
        }
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn bytes_may_arrive_in_parts_of_any_size() {
        let text = "größe,地区\n1,😀\n".repeat(20);
        let utf16 = ["\u{feff}", &text].concat();
        let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let (start, end) = text.as_bytes().split_at(3);
        let zstd = |bytes| zstd::encode_all(bytes, 1).unwrap();
        let members = [gzip(start), gzip(end)].concat();
        for bytes in [
            members,
            [zstd(start), zstd(end)].concat(),
            gzip(&utf16),
            utf16,
        ] {
            for part_bytes in [1, 2, 7, 1000] {
                assert_eq!(decoded(&bytes, part_bytes, &[]).unwrap(), text);
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_short_is_damaged() {
        let text = b"a,b\n1,2\n".repeat(50);
        for whole in [gzip(&text), zstd::encode_all(&*text, 1).unwrap()] {
            for end in 4..whole.len() {
                let fault = decoded(&whole[..end], 5, &[]).unwrap_err();
                assert!(fault.message.contains("damaged"), "{end}: {fault}");
            }
        }
    }

    #[test]
    fn no_character_is_replaced() {
        let fault = decoded(b"caf\xe9,b\n", 9, &[]).unwrap_err();
        assert!(
            fault
                .message
                .contains("not valid UTF-8; name the file's encoding")
        );
        let latin = decoded(b"caf\xe9,b\n", 9, &[("encoding", "latin-1")]);
        assert_eq!(latin.unwrap(), "café,b\n");
        let lone_surrogate = decoded(b"\xff\xfea\0\0\xd8b\0", 9, &[]).unwrap_err();
        assert!(lone_surrogate.message.contains("not valid UTF-16LE"));
    }
}
