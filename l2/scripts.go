package l2

import (
	_ "embed"

	"github.com/tiercache/tiercache/internal/redis/transport"
)

// Every script must be safe to run late or twice, because a call that has timed
// out may still reach Redis. None has a "#!lua" line, with which a Redis that is
// out of memory would refuse it outright.
var (
	//go:embed lua/acquire.lua
	acquireSource string
	//go:embed lua/renew.lua
	renewSource string
	//go:embed lua/store.lua
	storeSource string
	//go:embed lua/unstored.lua
	unstoredSource string
	//go:embed lua/control.lua
	controlSource string
	//go:embed lua/glance.lua
	glanceSource string
	//go:embed lua/tags.lua
	tagsSource string
	//go:embed lua/filter_add.lua
	filterAddSource string
	//go:embed lua/filter_read.lua
	filterReadSource string
	//go:embed lua/filter_log.lua
	filterLogSource string
	//go:embed lua/filter_build.lua
	filterBuildSource string
	//go:embed lua/budget.lua
	budgetSource string
	//go:embed lua/progress.lua
	progressSource string
	//go:embed lua/in_use.lua
	inUseSource string
	//go:embed lua/doubt.lua
	doubtSource string

	acquireScript     = transport.NewScript(acquireSource)
	renewScript       = transport.NewScript(renewSource)
	storeScript       = transport.NewScript(storeSource)
	unstoredScript    = transport.NewScript(unstoredSource)
	controlScript     = transport.NewScript(controlSource)
	glanceScript      = transport.NewScript(glanceSource)
	tagsScript        = transport.NewScript(tagsSource)
	filterAddScript   = transport.NewScript(filterAddSource)
	filterReadScript  = transport.NewScript(filterReadSource)
	filterLogScript   = transport.NewScript(filterLogSource)
	filterBuildScript = transport.NewScript(filterBuildSource)
	budgetScript      = transport.NewScript(budgetSource)
	progressScript    = transport.NewScript(progressSource)
	inUseScript       = transport.NewScript(inUseSource)
	doubtScript       = transport.NewScript(doubtSource)
)
