package scheduler

import "container/heap"

// queued is what a [queue] holds. It knows its own index there.
type queued[T any] interface {
	before(T) bool
	setIndex(int)
}

// queue is a heap, whose first item is its least.
type queue[T queued[T]] []T

func (q *queue[T]) add(item T)       { heap.Push(q, item) }
func (q *queue[T]) remove(index int) { heap.Remove(q, index) }
func (q *queue[T]) fix(index int)    { heap.Fix(q, index) }

func (q *queue[T]) Len() int           { return len(*q) }
func (q *queue[T]) Less(i, j int) bool { return (*q)[i].before((*q)[j]) }

func (q *queue[T]) Swap(i, j int) {
	items := *q
	items[i], items[j] = items[j], items[i]
	items[i].setIndex(i)
	items[j].setIndex(j)
}

func (q *queue[T]) Push(item any) {
	item.(T).setIndex(len(*q))
	*q = append(*q, item.(T))
}

func (q *queue[T]) Pop() any {
	last := len(*q) - 1
	item := (*q)[last]
	clear((*q)[last:])
	*q = (*q)[:last]
	return item
}
