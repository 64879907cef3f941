//! A file's text, offered block by block. Offsets count bytes of text, which for a plain UTF-8 file are
//! those of the file.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use trawl_resources::{Error, ErrorKind, Result};
use trawl_scanner::format::RelationIo;
use trawl_scanner::storage::File;
use trawl_text::{Block, Decoder, Fault, Options, Step, utf8};

use crate::source::{holding, in_file};

/// A little over a quarter of a part, so that a part is four blocks.
pub(super) const BLOCK_BYTES: usize = (1 << 20) + (16 << 10);
/// What one request of a file that is read from end to end asks for.
pub(super) const READ_BYTES: u64 = 2 << 20;

/// Why a file's text ends early.
pub(super) enum Trouble {
    Store(Error),
    /// At an offset in the whole text.
    Text(Fault),
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

type Texts = BoxStream<'static, Result<Bytes, Trouble>>;

/// A file, and the way to its text. Whoever reads through it has reserved the memory.
#[derive(Clone)]
pub(super) struct Origin {
    pub io: RelationIo,
    pub file: File,
    pub options: Arc<Options>,
    /// The argument that limits a record's bytes.
    pub limit_key: &'static str,
    /// Whether a survey of every row could avoid a wrong type.
    pub is_guessed: bool,
}

pub(super) struct Cursor {
    origin: Origin,
    buffer: Bytes,
    /// Where the buffer starts.
    pub offset: u64,
    /// Records that start here or later are left.
    pub stop: u64,
    /// `None` once the buffer ends the file.
    more: Option<Texts>,
}

impl Origin {
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let range = range.start..range.end.min(self.file.size());
        let read = self.io.reader().read(&self.file, &[range]).await?;
        Ok(read.into_iter().next().unwrap_or_default())
    }

    /// The bytes from `start` on, with up to `ahead` requests under way.
    fn bytes(&self, start: u64, ahead: usize) -> BoxStream<'static, Result<Bytes>> {
        let (origin, starts) = (self.clone(), start..self.file.size());
        let read = move |start: u64| {
            let origin = origin.clone();
            async move { origin.read(start..start + READ_BYTES).await }
        };
        let reads = stream::iter(starts.step_by(READ_BYTES as usize)).map(read);
        reads.buffered(ahead).boxed()
    }

    /// The text of a file that is its own text, of which `first` lies at `offset`.
    pub fn verbatim(&self, first: Bytes, offset: u64, ahead: usize) -> Cursor {
        let end = offset + first.len() as u64;
        Cursor {
            more: (end < self.file.size()).then(|| self.bytes(end, ahead).err_into().boxed()),
            origin: self.clone(),
            buffer: first,
            stop: u64::MAX,
            offset,
        }
    }

    /// The text of the file that starts with `first`. If it reads `ahead`, it also decodes ahead.
    pub fn whole(&self, first: Bytes, ahead: usize) -> Cursor {
        if let Some(start) = Decoder::verbatim_from(&first, &self.options) {
            return self.verbatim(first.slice(start..), start as u64, ahead);
        }
        let bytes = self.bytes(first.len() as u64, ahead);
        let texts = match Decoder::new(first, &self.options) {
            Ok(decoder) => decoded(decoder, bytes),
            Err(fault) => stream::iter([Err(Trouble::Text(fault))]).boxed(),
        };
        Cursor {
            more: Some(if ahead > 1 { in_task(texts) } else { texts }),
            origin: self.clone(),
            buffer: Bytes::new(),
            stop: u64::MAX,
            offset: 0,
        }
    }

    async fn explain(&self, trouble: Trouble) -> Error {
        let fault = match trouble {
            Trouble::Store(error) => return error,
            Trouble::Text(fault) => fault,
        };
        let (kind, advice) = match fault.is_wrong_guess && self.is_guessed {
            true => (
                ErrorKind::WrongGuess,
                "; sample_size => -1 takes the types from every row",
            ),
            false => (ErrorKind::BadData, ""),
        };
        let error = Error::new(kind, fault.message + advice);
        in_file(&self.file)(match fault.at {
            None => error,
            Some(offset) => match self.line(offset as u64).await {
                Ok(line) => error.context(format_args!("line {line}")),
                Err(error) => return error,
            },
        })
    }

    /// Parts are read apart, so lines are counted only when one is to be named.
    async fn line(&self, offset: u64) -> Result<usize> {
        let ahead = if self.file.is_local() || offset < 8 * READ_BYTES {
            1
        } else {
            8
        };
        let _reserved = self.io.memory().try_reserve(ahead as u64 * READ_BYTES).ok();
        let mut cursor = self.whole(self.read(0..READ_BYTES).await?, ahead);
        let (mut feeds, mut returns) = (0, 0);
        loop {
            let left = usize::try_from(offset.saturating_sub(cursor.offset)).unwrap_or(usize::MAX);
            let before = &cursor.buffer[..left.min(cursor.buffer.len())];
            feeds += memchr::memchr_iter(b'\n', before).count();
            if feeds == 0 {
                returns += memchr::memchr_iter(b'\r', before).count();
            }
            cursor.advance(before.len());
            match cursor.more.as_mut().filter(|_| cursor.offset < offset) {
                Some(more) => match more.next().await {
                    Some(Ok(text)) => cursor.buffer = text,
                    Some(Err(Trouble::Store(error))) => return Err(error),
                    _ => break,
                },
                None => break,
            }
            tokio::task::yield_now().await;
        }
        Ok(1 + if feeds == 0 { returns } else { feeds })
    }
}

fn decoded(decoder: Decoder, bytes: BoxStream<'static, Result<Bytes>>) -> Texts {
    let next = async |(mut decoder, mut bytes, offset): (Decoder, BoxStream<'static, _>, usize)| {
        loop {
            match (decoder.step()).map_err(|fault| Trouble::Text(fault.after(offset)))? {
                Step::Hungry => {
                    decoder.feed(bytes.next().await.transpose().map_err(Trouble::Store)?)
                }
                Step::End => return Ok(None),
                Step::Text(text) => {
                    let offset = offset + text.len();
                    return Ok(Some((Bytes::from(text), (decoder, bytes, offset))));
                }
            }
        }
    };
    stream::try_unfold((decoder, bytes, 0), next).boxed()
}

/// Lets another thread decompress a block while this one parses the last. Dropping it stops that.
fn in_task(mut texts: Texts) -> Texts {
    let (sender, receiver) = tokio::sync::mpsc::channel(2);
    let mut task = JoinSet::new();
    task.spawn(async move {
        while let Some(text) = texts.next().await
            && sender.send(text).await.is_ok()
        {
            tokio::task::yield_now().await;
        }
    });
    let next = stream::try_unfold((receiver, task), |(mut receiver, mut task)| async move {
        match receiver.recv().await {
            Some(text) => Ok(Some((text?, (receiver, task)))),
            None => match task.join_next().await {
                Some(Err(_)) => Err(Trouble::Store(Error::bug("a decoder gave up"))),
                _ => Ok(None),
            },
        }
    });
    next.boxed()
}

impl Cursor {
    pub fn is_at_end(&self) -> bool {
        self.buffer.is_empty() && self.more.is_none()
    }

    fn advance(&mut self, bytes: usize) {
        self.buffer.advance(bytes);
        self.offset += bytes as u64;
    }

    /// Moves on to `offset`, or to the end of the file.
    pub async fn skip_to(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset && !self.is_at_end() {
            if let Err(trouble) = self.fill(1).await {
                return Err(self.origin.explain(trouble).await);
            }
            self.advance((offset - self.offset).min(self.buffer.len() as u64) as usize);
        }
        Ok(())
    }

    /// Makes the buffer this long, unless the file ends first.
    async fn fill(&mut self, bytes: usize) -> Result<(), Trouble> {
        let (mut parts, mut length) = (Vec::new(), self.buffer.len());
        while length < bytes
            && let Some(more) = &mut self.more
        {
            match more.try_next().await? {
                Some(part) => {
                    length += part.len();
                    parts.push(part);
                }
                None => self.more = None,
            }
        }
        match &parts[..] {
            [] => {}
            [only] if self.buffer.is_empty() => self.buffer = only.clone(),
            _ => {
                let unreserved = (length as u64).saturating_sub(2 * READ_BYTES);
                let reserved = self.origin.io.memory().try_reserve(unreserved);
                let reserved = reserved.map_err(in_file(&self.origin.file))?;
                parts.insert(0, std::mem::take(&mut self.buffer));
                self.buffer = holding(parts.concat().into(), reserved);
            }
        }
        Ok(())
    }

    /// Offers `take` ever longer blocks, from `first_bytes` on, until it answers with the bytes that it
    /// took. `None` at the stop, or at the end of the file.
    pub async fn offer<T>(
        &mut self,
        first_bytes: usize,
        take: impl FnMut(Block) -> Result<Option<(usize, T)>, Fault>,
    ) -> Result<Option<T>> {
        match self.try_offer(first_bytes, take).await {
            Ok(taken) => Ok(taken),
            Err(trouble) => Err(self.origin.explain(trouble).await),
        }
    }

    /// Offers the next block of records.
    pub async fn next<T>(
        &mut self,
        mut take: impl FnMut(Block) -> Result<(usize, T), Fault>,
    ) -> Result<Option<T>> {
        let needed =
            (self.stop.saturating_sub(self.offset)).saturating_add(Block::OVERLAP_BYTES as u64);
        let most = BLOCK_BYTES.min(self.origin.options.record_limit_bytes);
        let taking = move |block: Block| Ok(Some(take(block)?).filter(|(bytes, _)| *bytes > 0));
        self.offer(needed.min(most as u64) as usize, taking).await
    }

    async fn try_offer<T>(
        &mut self,
        mut window: usize,
        mut take: impl FnMut(Block) -> Result<Option<(usize, T)>, Fault>,
    ) -> Result<Option<T>, Trouble> {
        let (offset, limit) = (self.offset as usize, self.origin.options.record_limit_bytes);
        let placed = |fault: Fault| Trouble::Text(fault.after(offset));
        while self.offset < self.stop {
            // One byte more tells whether the window ends the file.
            self.fill(window + 1).await?;
            let is_last = self.buffer.len() <= window;
            let (text, invalid) = utf8(&self.buffer[..window.min(self.buffer.len())], is_last);
            let block = Block {
                text,
                stop: usize::try_from(self.stop - self.offset).unwrap_or(usize::MAX),
                is_last: is_last && invalid.is_none(),
            };
            if let Some((bytes, taken)) = take(block).map_err(placed)? {
                self.advance(bytes);
                return Ok(Some(taken));
            }
            let fault = match invalid {
                Some(fault) => fault,
                None if is_last && text.is_empty() => break,
                None if is_last => Fault::at(0, "the file ends inside a record"),
                None if window >= limit => Fault::at(
                    0,
                    format!(
                        "a record is longer than {limit} bytes, or a quote in it is never closed; \
                         {} raises the limit",
                        self.origin.limit_key
                    ),
                ),
                None => {
                    window = limit.min(4 * window);
                    continue;
                }
            };
            return Err(placed(fault));
        }
        Ok(None)
    }

    /// Shows `check` the text that follows.
    pub async fn check(
        &mut self,
        check: impl FnOnce(&[u8], bool) -> Result<(), Fault>,
    ) -> Result<()> {
        let checked = self.fill(Block::OVERLAP_BYTES + 1).await.and_then(|()| {
            let text = &self.buffer[..self.buffer.len().min(Block::OVERLAP_BYTES)];
            let checked = check(text, text.len() == self.buffer.len());
            checked.map_err(|fault| Trouble::Text(fault.after(self.offset as usize)))
        });
        match checked {
            Ok(()) => Ok(()),
            Err(trouble) => Err(self.origin.explain(trouble).await),
        }
    }
}
