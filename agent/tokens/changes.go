package tokens

// maxChangedRecords bounds what is remembered of ACL changes. Past it, everything counts as changed.
const maxChangedRecords = 1 << 14

// changes remembers when each token, policy and role last changed. Time is a count of the changes that the servers told of.
type changes struct {
	now uint64
	// everything is when last anything may have changed.
	everything uint64
	records    map[uint64]uint64
}

func (c *changes) addAll() {
	c.now++
	c.everything, c.records = c.now, nil
}

func (c *changes) add(records []uint64) {
	if len(c.records)+len(records) > maxChangedRecords {
		c.addAll()
		return
	}
	c.now++
	if c.records == nil {
		c.records = map[uint64]uint64{}
	}
	for _, record := range records {
		c.records[record] = c.now
	}
}

// affect reports whether an answer may be out of date that was asked for at a time. With no records, it depends on them all.
func (c *changes) affect(asked uint64, records []uint64) bool {
	if asked == c.now {
		return false
	}
	if asked < c.everything || len(records) == 0 {
		return true
	}
	for _, record := range records {
		if c.records[record] > asked {
			return true
		}
	}
	return false
}
