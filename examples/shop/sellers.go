package main

import (
	"context"

	"gorm.io/gorm"

	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

type seller struct {
	Tenant string `gorm:"primaryKey"`
	Title  string
}

func (s *shop) loadSeller(ctx context.Context, tenant string) (seller, error) {
	return gorm.G[seller](s.orm).Where("tenant = ?", tenant).Take(ctx)
}

// rename tells the outbox by hand, as a service must if it may not install triggers.
func (s *shop) rename(ctx context.Context, tenant, title string) error {
	return s.orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		err := s.box.Add(ctx, tx.Statement.ConnPool, outbox.Keys(sellersCache, tenant))
		if err != nil {
			return err
		}
		changed, err := gorm.G[seller](tx).Where("tenant = ?", tenant).Update(ctx, "title", title)
		if err == nil && changed == 0 {
			return tiered.ErrNotFound
		}
		return err
	})
}
