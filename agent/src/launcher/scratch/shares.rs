//! Works out whose memory lies in a scratch, and who took it over its size. Pure.

use highwater_common::units::Bytes;

/// The shmem of one user of a scratch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    pub total: Bytes,
    /// The shared memory that its processes have mapped, in the folder or not.
    pub mapped: Bytes,
}

/// The figures of a scratch whose users have a cgroup.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub size: Bytes,
    pub folder: Bytes,
    /// The shmem of all the scratch's users, past and present. `left` is the part that ended users left.
    pub charged: Bytes,
    pub left: Bytes,
}

impl Usage {
    /// How much of a user's shmem is its own need.
    ///
    /// A file that has lost its name, such as one that is being removed, looks like memory outside the folder.
    /// So while the scratch has room for all of it, only what is mapped counts.
    pub fn own(self, user: Written) -> Bytes {
        let outside = user.total - (self.folder - self.left);
        if self.charged > self.size && self.folder <= self.size { outside } else { outside.min(user.mapped) }
    }
}

/// Returns the user that added most to a `rise` of the folder. A user whose addition is unknown is assumed to have
/// added what the others do not explain. Among equals, the last is chosen.
pub fn culprit<T: Copy>(rise: Bytes, added: &[(T, Option<Bytes>)]) -> Option<T> {
    let unexplained = rise - added.iter().filter_map(|(_, bytes)| *bytes).sum();
    let parts = added.iter().map(|(user, bytes)| (*user, bytes.unwrap_or(unexplained).min(rise)));
    parts.filter(|(_, part)| *part > Bytes::ZERO).max_by_key(|(_, part)| *part).map(|(user, _)| user)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In MiB, with a scratch of 256.
    fn own([folder, charged, left]: [u64; 3], [total, mapped]: [u64; 2]) -> u64 {
        let [size, folder, charged, left] = [256, folder, charged, left].map(Bytes::mib);
        let user = Written { total: Bytes::mib(total), mapped: Bytes::mib(mapped) };
        Usage { size, folder, charged, left }.own(user).0 >> 20
    }

    #[test]
    fn files_in_the_folder_are_not_need_even_when_mapped_or_being_removed() {
        assert_eq!(own([200, 200, 0], [200, 200]), 0);
        assert_eq!(own([0, 150, 0], [150, 0]), 0);
        assert_eq!(own([270, 280, 0], [280, 0]), 0);
    }

    #[test]
    fn shared_memory_is_need_whatever_others_have_left_in_the_folder() {
        assert_eq!(own([120, 170, 100], [70, 50]), 50);
    }

    #[test]
    fn files_elsewhere_in_tmpfs_are_need_once_the_scratch_has_no_room_for_them() {
        assert_eq!(own([200, 300, 200], [100, 0]), 100);
    }

    #[test]
    fn the_one_that_added_most_is_blamed_and_never_one_that_added_nothing() {
        let added = |mib| Some(Bytes::mib(mib));
        assert_eq!(culprit(Bytes::mib(9), &[('a', added(8)), ('b', added(1)), ('c', None)]), Some('a'));
        assert_eq!(culprit(Bytes::mib(9), &[('a', None), ('b', added(1))]), Some('a'));
        assert_eq!(culprit(Bytes::mib(9), &[('a', added(0))]), None);
        assert_eq!(culprit(Bytes::ZERO, &[('a', added(5)), ('b', None)]), None);
    }
}
