//! The disk: one FUSE file, served by one thread, which notes all that happens in order.

use std::io::{PipeReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite, Request, WriteFlags,
};
use parking_lot::Mutex;
use rustix::fs::FallocateFlags;

use crate::image::Image;

pub enum Event {
    /// With no bytes, a discard.
    Write(Range<u64>, Option<Vec<u8>>),
    Flush,
    /// A line of the guest's standard output.
    Line(String),
}

pub struct Medium {
    pub image: Image,
    pub flushes: u64,
    /// `None` if nothing is recorded.
    pub record: Option<Vec<Event>>,
    /// The guest's standard output. Reading it does not block.
    pub output: PipeReader,
    pub unfinished_line: Vec<u8>,
}

impl Medium {
    /// Takes in all that the guest has printed. This comes before each write and flush, so that an
    /// acknowledgement that came too early cannot hide behind them.
    pub fn listen(&mut self) {
        // It ends with an error as soon as the pipe is empty.
        let _ = self.output.read_to_end(&mut self.unfinished_line);
        let whole =
            self.unfinished_line.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let lines: Vec<_> = self.unfinished_line.drain(..whole).collect();
        let lines = String::from_utf8_lossy(&lines);
        if let Some(record) = &mut self.record {
            record.extend(lines.lines().map(|line| Event::Line(line.into())));
        }
    }

    fn write(&mut self, range: Range<u64>, bytes: Option<&[u8]>) {
        self.listen();
        self.image.write(range.clone(), bytes);
        if let Some(record) = &mut self.record {
            record.push(Event::Write(range, bytes.map(Vec::from)));
        }
    }
}

pub struct Device {
    pub medium: Arc<Mutex<Medium>>,
    pub flush_time: Duration,
}

impl Filesystem for Device {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let (size, time) = (self.medium.lock().image.size, UNIX_EPOCH);
        let attributes = FileAttr {
            ino,
            size,
            blocks: size / 512,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        };
        reply.attr(&Duration::from_secs(3600), &attributes);
    }

    /// No cache may lie between the loop device and this.
    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        reply.data(&self.medium.lock().image.read(offset..offset + u64::from(size)));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        self.medium.lock().write(offset..offset + data.len() as u64, Some(data));
        reply.written(data.len() as u32);
    }

    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let zeroing = FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE;
        if !FallocateFlags::from_bits_retain(mode as _).intersects(zeroing) {
            return reply.error(Errno::EOPNOTSUPP);
        }
        self.medium.lock().write(offset..offset + length, None);
        reply.ok();
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        std::thread::sleep(self.flush_time);
        let mut medium = self.medium.lock();
        medium.listen();
        medium.flushes += 1;
        medium.record.iter_mut().for_each(|record| record.push(Event::Flush));
        reply.ok();
    }
}
