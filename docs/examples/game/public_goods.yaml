_target_: public_goods.PublicGoods
