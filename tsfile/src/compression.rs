//! Undoes the compression of a page.

use std::borrow::Cow;
use std::io::Read;

use liblzma::bufread::XzDecoder;
use liblzma::stream::Stream;

use crate::error::{Error, Result};

/// Enough for the dictionary of xz's strongest preset.
const XZ_MEMORY_BYTES: u64 = 80 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Compression {
    None,
    Snappy,
    Gzip,
    Lz4,
    Zstd,
    Lzma2,
}

impl Compression {
    pub fn of(code: u8) -> Result<Self> {
        Ok(match code {
            0 => Self::None,
            1 => Self::Snappy,
            2 => Self::Gzip,
            7 => Self::Lz4,
            8 => Self::Zstd,
            9 => Self::Lzma2,
            3..=6 => {
                let name = ["LZO", "SDT", "PAA", "PLA"][usize::from(code - 3)];
                return Err(Error::unsupported(format_args!("the compression {name}")));
            }
            _ => return Err(Error::unsupported(format_args!("compression {code}"))),
        })
    }

    /// Exactly `bytes` bytes, and it never makes more than one beyond them.
    pub fn expand(self, stored: &[u8], bytes: usize) -> Result<Cow<'_, [u8]>> {
        // Neither LZ4 nor Snappy can shrink data 256 times.
        let block = |expand: &dyn Fn(&mut [u8]) -> Option<usize>| {
            let mut plain = (bytes / 256 <= stored.len()).then(|| vec![0; bytes])?;
            (expand(&mut plain)? == bytes).then_some(Cow::Owned(plain))
        };
        let stream = |decoder: &mut dyn Read| {
            let mut plain = Vec::with_capacity(bytes.min(1 << 20));
            decoder
                .take(bytes as u64 + 1)
                .read_to_end(&mut plain)
                .ok()?;
            Some(Cow::Owned(plain))
        };
        let plain = match self {
            Self::None => Some(Cow::Borrowed(stored)),
            Self::Snappy => {
                block(&|plain| snap::raw::Decoder::new().decompress(stored, plain).ok())
            }
            Self::Lz4 => block(&|plain| lz4_flex::block::decompress_into(stored, plain).ok()),
            Self::Zstd => zstd::bulk::decompress(stored, bytes).ok().map(Cow::Owned),
            Self::Gzip => stream(&mut flate2::bufread::GzDecoder::new(stored)),
            Self::Lzma2 => (Stream::new_stream_decoder(XZ_MEMORY_BYTES, 0).ok())
                .and_then(|xz| stream(&mut XzDecoder::new_stream(stored, xz))),
        };
        (plain.filter(|plain| plain.len() == bytes))
            .ok_or(Error::Corrupt("a page does not decompress"))
    }
}
