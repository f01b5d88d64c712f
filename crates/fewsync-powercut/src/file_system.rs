//! What differs between the file systems.

use std::ops::Range;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FileSystem {
    Ext4,
    Ext4Nojournal,
    /// Without group checksums too, so that e2fsck sees every inode before it repairs anything
    Ext4Bare,
    Xfs,
    Btrfs,
}

impl FileSystem {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    /// Lazy initialisation would fill the record with writes that have nothing to do with the test.
    pub fn mkfs(self) -> &'static str {
        match self {
            Self::Ext4 => "mkfs.ext4 -q -F -b 4096 -E lazy_itable_init=0,lazy_journal_init=0",
            Self::Ext4Nojournal => "mkfs.ext4 -q -F -b 4096 -E lazy_itable_init=0 -O ^has_journal",
            Self::Ext4Bare => "mkfs.ext4 -q -F -b 4096 -O ^has_journal,^metadata_csum,^uninit_bg",
            Self::Xfs => "mkfs.xfs -q -f",
            Self::Btrfs => "mkfs.btrfs -q -f",
        }
    }

    pub fn mount(self) -> &'static str {
        match self {
            Self::Ext4 | Self::Ext4Nojournal | Self::Ext4Bare => "mount -t ext4",
            // The kernel may not yet have forgotten the last image, which has the same id.
            Self::Xfs => "mount -t xfs -o nouuid",
            Self::Btrfs => "mount -t btrfs",
        }
    }

    /// It is never torn: these file systems do not mount if it is, whatever program ran on them.
    pub fn superblock(self) -> Range<u64> {
        if self == Self::Btrfs { 64 << 10..68 << 10 } else { 0..4 << 10 }
    }
}
