//! Passes the host's `/dev/fuse` to the guest through a socket.
//!
//! The programs that start the guest must not inherit that descriptor. If the host died, they would
//! keep the disk alive with nobody to serve it, and their last unmount would wait for ever.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::Result;

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

/// A socket from which `descriptor` can be received once.
pub fn socket_with(descriptor: impl AsFd) -> Result<OwnedFd> {
    let ((ours, theirs), descriptors) = (UnixStream::pair()?, [descriptor.as_fd()]);
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(ours, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(theirs.into())
}

pub fn receive(socket: impl AsFd) -> Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(descriptor.ok_or("the host sent no descriptor")?)
}
