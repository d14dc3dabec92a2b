package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"os"

	"github.com/muster-registry/muster/internal/envelope"
)

// bbolt's layout on disk. It trusts all of it but the first two pages: one wrong bit can make it loop for ever,
// drop the last keys of a page, or hand out a page that is in use. Its own Tx.Check loops on the same files.
const (
	headerSize  = 16 // of a page: its ID, kind, number of elements and number of further pages
	elementSize = 16
	bucketSize  = 16 // a bucket's value: its root page, or 0 if the page follows in the value

	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	bucketElement                      = 0x01
	longFreelist                       = 0xffff // the real count is then the first element
)

var native = binary.NativeEndian

// meta is the start of each of the first two pages.
type meta struct {
	PageHeader                                     [headerSize]byte
	Magic, Version, PageSize, Flags                uint32
	Root, Sequence, Freelist, Pages, Txn, Checksum uint64
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %w", envelope.ErrDamaged, fmt.Errorf(format, args...))
}

// newestMeta insists on both. With one bad, bbolt silently falls back to the commit before the last.
func newestMeta(file *os.File) (newest meta, err error) {
	for page := range int64(2) {
		var m meta
		raw := make([]byte, binary.Size(m))
		if _, err := file.ReadAt(raw, page*int64(newest.PageSize)); err != nil {
			return m, damaged("read header page %d: %w", page, err)
		}
		sum := fnv.New64a()
		sum.Write(raw[headerSize : len(raw)-sum.Size()])
		if _, err := binary.Decode(raw, native, &m); err != nil || m.Checksum != sum.Sum64() {
			return m, damaged("header page %d has a bad checksum", page)
		}
		if m.Txn >= newest.Txn {
			newest = m
		}
	}
	info, err := file.Stat()
	if needed := int64(newest.Pages) * int64(newest.PageSize); err == nil && info.Size() < needed {
		err = damaged("it is cut off at %d of %d bytes", info.Size(), needed)
	}
	return newest, err
}

// A walk visits each page at most once, and so takes time in proportion to the file.
type walk struct {
	file     *os.File
	pageSize uint64
	claimed  []bool
}

// checkPages requires the pages to form a tree that shares none with the free list.
func checkPages(file *os.File) error {
	m, err := newestMeta(file)
	if err != nil {
		return err
	}
	w := walk{file, uint64(m.PageSize), make([]bool, m.Pages)}
	if err := w.freelist(m.Freelist); err != nil {
		return err
	}
	first, err := w.tree(m.Root)
	if err == nil && first == nil {
		return damaged("it holds nothing")
	}
	return err
}

func (w *walk) claim(id uint64) error {
	if id < 2 || id >= uint64(len(w.claimed)) || w.claimed[id] {
		return damaged("page %d is out of range, or has two uses", id)
	}
	w.claimed[id] = true
	return nil
}

// read claims a page and those that it runs on into, and returns them all.
func (w *walk) read(id uint64) ([]byte, error) {
	if err := w.claim(id); err != nil {
		return nil, err
	}
	page := make([]byte, w.pageSize)
	if _, err := w.file.ReadAt(page, int64(id*w.pageSize)); err != nil {
		return nil, damaged("read page %d: %w", id, err)
	}
	if native.Uint64(page) != id {
		return nil, damaged("page %d has a bad header", id)
	}
	further := uint64(native.Uint32(page[12:]))
	for n := range further {
		if err := w.claim(id + 1 + n); err != nil {
			return nil, err
		}
	}
	page = append(page, make([]byte, further*w.pageSize)...)
	if _, err := w.file.ReadAt(page[w.pageSize:], int64((id+1)*w.pageSize)); err != nil {
		return nil, damaged("read page %d: %w", id, err)
	}
	return page, nil
}

func (w *walk) freelist(id uint64) error {
	page, err := w.read(id)
	if err != nil {
		return err
	}
	count, ids := uint64(native.Uint16(page[10:])), page[headerSize:]
	if count == longFreelist {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		return damaged("the list of free pages has a bad header")
	}
	for n := range count {
		if err := w.claim(native.Uint64(ids[8*n:])); err != nil {
			return err
		}
	}
	return nil
}

// tree checks a page and all below it, and returns its first key, or nil if it is empty.
func (w *walk) tree(id uint64) (first []byte, err error) {
	page, err := w.read(id)
	if err != nil {
		return nil, err
	}
	first, _, err = w.elements(page)
	if err != nil && !errors.Is(err, envelope.ErrDamaged) {
		err = damaged("page %d: %w", id, err)
	}
	return first, err
}

// elements requires the keys and values to follow the elements end to end, as bbolt writes them, which also
// proves the count. It returns the first key and the number of bytes in use.
func (w *walk) elements(page []byte) (first []byte, used uint64, err error) {
	kind, count := native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
	used = headerSize + count*elementSize
	if kind != leafPage && kind != branchPage || used > uint64(len(page)) {
		return nil, 0, errors.New("its header is bad")
	}
	var previous []byte
	for at := uint64(headerSize); at < headerSize+count*elementSize; at += elementSize {
		word := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		flags, offset, keySize, valueSize := word(0), word(1), word(2), word(3)
		if kind == branchPage {
			flags, offset, keySize, valueSize = 0, word(0), word(1), 0
		}
		if at+offset != used || used+keySize+valueSize > uint64(len(page)) || flags > bucketElement {
			return nil, 0, errors.New("a record is out of place")
		}
		key, value := page[used:][:keySize], page[used+keySize:][:valueSize]
		switch {
		case bytes.Compare(previous, key) >= 0:
			err = errors.New("its keys are out of order")
		case kind == branchPage:
			err = w.child(native.Uint64(page[at+8:]), key)
		case flags == bucketElement:
			err = w.bucket(value)
		}
		if err != nil {
			return nil, 0, err
		}
		previous, used = key, used+keySize+valueSize
		if first == nil {
			first = key
		}
	}
	return first, used, nil
}

func (w *walk) child(id uint64, key []byte) error {
	first, err := w.tree(id)
	if err == nil && !bytes.Equal(first, key) {
		return fmt.Errorf("it is wrong about the first key of page %d", id)
	}
	return err
}

func (w *walk) bucket(value []byte) error {
	switch {
	case len(value) == bucketSize:
		if first, err := w.tree(native.Uint64(value)); err != nil || first != nil {
			return err
		}
	case len(value) >= bucketSize+headerSize && native.Uint64(value) == 0:
		page := value[bucketSize:]
		if _, used, err := w.elements(page); err != nil || used == uint64(len(page)) && native.Uint16(page[8:]) == leafPage {
			return err
		}
	}
	return errors.New("a bucket has lost its records")
}
