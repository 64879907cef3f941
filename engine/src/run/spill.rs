//! Where sorts and aggregations spill: files in the temporary folder that have no name, so that no
//! other user can open them and not even a killed process leaves them behind.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::host::Pulse;

const READ_BYTES: usize = 256 * 1024;

/// Each run that a merge opens has a task and buffers of its own.
const MERGE_FAN_IN: usize = 32;

pub(super) fn disk_manager(pulse: &Pulse) -> Arc<DiskManager> {
    let manager = DiskManager::builder()
        .with_temp_file_factory(Arc::new(Nameless(pulse.clone())))
        .with_max_spill_merge_fan_in(MERGE_FAN_IN);
    Arc::new(
        manager
            .build()
            .expect("a manager with a factory creates no folder"),
    )
}

fn explain(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let message = format!(
        "cannot spill to {} (set TMPDIR to use another folder): {error}",
        folder.display()
    );
    io::Error::new(error.kind(), message)
}

struct Nameless(Pulse);

impl TempFileFactory for Nameless {
    fn create_temp_file(&self, _description: &str) -> Result<Arc<dyn SpillFile>> {
        let file = Arc::new(tempfile::tempfile().map_err(explain)?);
        let pulse = self.0.clone();
        Ok(Arc::new(Spill { file, pulse }))
    }
}

#[derive(Clone)]
struct Spill {
    file: Arc<File>,
    pulse: Pulse,
}

impl Spill {
    /// Empty at the end of what has been written.
    fn read_at(&self, offset: u64) -> io::Result<Bytes> {
        let mut bytes = vec![0; READ_BYTES];
        let length = self.file.read_at(&mut bytes, offset).map_err(explain)?;
        bytes.truncate(length);
        Ok(bytes.into())
    }
}

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        self.file.metadata().ok().map(|file| file.len())
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let chunks = stream::try_unfold((self.clone(), 0), async |(file, offset)| {
            let reader = file.clone();
            let read = tokio::task::spawn_blocking(move || reader.read_at(offset)).await;
            let bytes = read.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
            let next = offset + bytes.len() as u64;
            Ok((!bytes.is_empty()).then_some((bytes, (file, next))))
        });
        Ok(chunks.boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pulse.check().map_err(io::Error::other)?;
        self.file.write(bytes).map_err(explain)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Spill {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
