package record

import (
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// reportEvery is the least time between two lines of the log about the same trouble.
const reportEvery = 30 * time.Second

// losses counts the lost lines of one kind, and logs their sum now and then.
type losses struct {
	logger  *slog.Logger
	counter prometheus.Counter

	mutex      sync.Mutex
	unreported int
	why        error // of the latest
	reported   time.Time
	due        *time.Timer
}

func (l *losses) count(lines int, why error) {
	l.counter.Add(float64(lines))
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.unreported == 0 {
		l.due = time.AfterFunc(time.Until(l.reported.Add(reportEvery)), l.report)
	}
	l.unreported, l.why = l.unreported+lines, why
}

func (l *losses) report() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.unreported > 0 {
		l.due.Stop()
		l.logger.Warn("lines of the record were lost", "lines", l.unreported, "error", l.why)
		l.unreported, l.reported = 0, time.Now()
	}
}
